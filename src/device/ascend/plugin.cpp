// Ascend's cards, as the plug-in libsinew_npu.so. Loading it loads libtorch_npu, which registers
// the device "npu" and its operators.

#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>
#include <torch_npu/csrc/core/npu/sys_ctrl/npu_sys_ctrl.h>
#include <torch_npu/csrc/libs/init_npu.h>

#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

#include "device/ascend/releases.h"
#include "device/driver.h"
#include "device/queued_card.h"

// Last, since it does not include <string> itself.
#include <torch_npu/csrc/core/npu/GetCANNInfo.h>

namespace sinew::ascend {
namespace {

namespace allocator = c10_npu::NPUCachingAllocator;

constexpr auto kAllBlocks = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);

/// "Ascend910B3". A host's cards are all of one kind.
std::string chip_name() {
  const char* name = aclrtGetSocName();
  return name != nullptr ? name : "Ascend";
}

/// The runtime gives no PCI address, so this is the card's number on the host.
std::string address_of(int index) {
  const char* visible = std::getenv("ASCEND_RT_VISIBLE_DEVICES");
  std::istringstream numbers(visible != nullptr ? visible : "");
  std::string number = std::to_string(index);
  for (int i = 0; visible != nullptr && i <= index; ++i) std::getline(numbers, number, ',');
  return "davinci" + number;
}

/// `init_npu` reports a failure only by a warning, so the card has to show that it computes. All
/// chips have float16.
void start(c10::Device device) {
  torch_npu::init_npu(device.index());
  TORCH_CHECK(c10_npu::NpuSysCtrl::GetInstance().GetInitFlag(),
              "CANN did not start; its own message is above. Check `npu-smi info`.");
  c10_npu::set_device(device.index());
  const at::Tensor values = at::arange(8, at::kHalf);
  const at::Tensor copy = values.to(device);
  TORCH_CHECK((copy + copy).cpu().equal(values + values),
              "a first sum on the card is wrong. Check `npu-smi info`, and that the driver and "
              "firmware fit CANN.");
}

void finalize() noexcept {
  try {
    torch_npu::finalize_npu();
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "warning: CANN did not stop: %s\n", error.what()));
  }
}

class AscendCard final : public QueuedCard {
 public:
  using QueuedCard::QueuedCard;

  [[nodiscard]] std::int64_t free_bytes() const override {
    const c10::DeviceGuard guard(device());
    std::size_t unreserved = 0;
    std::size_t total = 0;
    const aclError status = aclrtGetMemInfo(ACL_HBM_MEM, &unreserved, &total);
    TORCH_CHECK(status == ACL_SUCCESS, "aclrtGetMemInfo failed, error code is ", status);
    const auto stats = allocator::getDeviceStats(device().index());
    return static_cast<std::int64_t>(unreserved) + stats.reserved_bytes[kAllBlocks].current -
           stats.allocated_bytes[kAllBlocks].current;
  }

  [[nodiscard]] std::int64_t peak_bytes() const override {
    return allocator::getDeviceStats(device().index()).allocated_bytes[kAllBlocks].peak;
  }

  bool restart_peak() override {
    allocator::resetPeakStats(device().index());
    return true;
  }
};

class AscendDriver final : public Driver {
 public:
  [[nodiscard]] std::string name() const override { return "npu"; }

  Inventory inventory() override {
    Inventory found;
    const std::string cann = GetCANNVersion("CANN");
    if (!cann.empty()) found.versions.emplace_back("CANN", cann);
    if (is_cann_too_old(cann)) {
      found.obstacle = c10::str("CANN ", cann, " is too old. ", kReleasesThatFit);
      return found;
    }
    for (int index = 0; index < c10_npu::device_count(); ++index) {
      found.cards.push_back({.name = chip_name(), .address = address_of(index)});
    }
    if (found.cards.empty()) {
      found.obstacle =
          "No Ascend card can be used. Check `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES, give a "
          "container /dev/davinciN, /dev/davinci_manager, /dev/devmm_svm, /dev/hisi_hdc and the "
          "driver's folder, or use --policy.device=cpu.";
    }
    return found;
  }

  std::unique_ptr<Card> open(c10::DeviceIndex index) override {
    const c10::Device device(c10::kPrivateUse1, index);
    start(device);
    // Registered after the library has made its own objects, this runs before their destructors.
    [[maybe_unused]] static const int once = std::atexit(finalize);
    return std::make_unique<AscendCard>(device, CardProperties{.name = chip_name()});
  }

  Group connect(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size) override {
    using c10d_npu::ProcessGroupHCCL;
    auto group = c10::make_intrusive<ProcessGroupHCCL>(store, rank, size,
                                                       ProcessGroupHCCL::Options::create());
    return {.backend = {group.get(), [group](c10d::Backend* /*held*/) mutable { group.reset(); }},
            .library = "HCCL"};
  }
};

}  // namespace
}  // namespace sinew::ascend

sinew::Driver* sinew_device_plugin(int version) {
  static sinew::ascend::AscendDriver driver;
  return version == sinew::kDevicePluginVersion ? &driver : nullptr;
}
