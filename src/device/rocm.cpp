// AMD's and Hygon's cards. A ROCm build of LibTorch calls them "cuda", and the names in its own
// headers vary with the release, so this uses only LibTorch's neutral interface and HIP's C calls.

#include <c10/core/CachingDeviceAllocator.h>
#include <hip/hip_runtime_api.h>

#include <array>

#include "base/error.h"
#include "device/cuda.h"
#include "device/queued_card.h"

namespace sinew {
namespace {

constexpr auto kAllBlocks = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);

void check_hip(hipError_t status) {
  TORCH_CHECK(status == hipSuccess, "HIP error: ", hipGetErrorString(status));
}

CardListing list_hip_card(int index) {
  hipDevice_t card{};
  check_hip(hipDeviceGet(&card, index));
  std::array<char, 256> name{};
  std::array<char, 32> address{};
  std::size_t bytes = 0;
  check_hip(hipDeviceGetName(name.data(), name.size(), card));
  check_hip(hipDeviceGetPCIBusId(address.data(), address.size(), index));
  check_hip(hipDeviceTotalMem(&bytes, card));
  return {name.data(), address.data(), static_cast<std::int64_t>(bytes)};
}

class RocmCard final : public QueuedCard {
 public:
  using QueuedCard::QueuedCard;

  [[nodiscard]] std::int64_t free_bytes() const override {
    const c10::DeviceGuard guard(device());
    std::size_t unreserved = 0;
    std::size_t total = 0;
    check_hip(hipMemGetInfo(&unreserved, &total));
    const auto stats = allocator().getDeviceStats(device().index());
    return static_cast<std::int64_t>(unreserved) + stats.reserved_bytes[kAllBlocks].current -
           stats.allocated_bytes[kAllBlocks].current;
  }

  [[nodiscard]] std::int64_t peak_bytes() const override {
    return allocator().getDeviceStats(device().index()).allocated_bytes[kAllBlocks].peak;
  }

  bool restart_peak() override {
    allocator().resetPeakStats(device().index());
    return true;
  }

 private:
  static c10::DeviceAllocator& allocator() { return *c10::getDeviceAllocator(c10::kCUDA); }
};

class RocmDriver final : public Driver {
 public:
  [[nodiscard]] std::string name() const override { return "hcu"; }

  Inventory inventory() override {
    Inventory found;
    if (int version = 0; hipRuntimeGetVersion(&version) == hipSuccess) {
      found.versions.emplace_back(
          "HIP", fmt::format("{}.{}", version / 10'000'000, version / 100'000 % 100));
    }
    int count = 0;
    const hipError_t status = hipGetDeviceCount(&count);
    if (status != hipSuccess || count == 0) {
      static_cast<void>(hipGetLastError());
      found.obstacle = fmt::format(
          "No AMD or Hygon card can be used: {}. Check `rocm-smi` or `hy-smi`, HIP_VISIBLE_DEVICES "
          "and access to /dev/kfd and /dev/dri, or use --policy.device=cpu. Hygon's cards need a "
          "build against Hygon's own PyTorch.",
          hipGetErrorString(status == hipSuccess ? hipErrorNoDevice : status));
      return found;
    }
    for (int index = 0; index < count; ++index) found.cards.push_back(list_hip_card(index));
    return found;
  }

  std::unique_ptr<Card> open(c10::DeviceIndex index) override {
    const c10::Device device(c10::kCUDA, index);
    at::Context& context = at::globalContext();
    context.lazyInitDevice(c10::kCUDA);
    c10::impl::VirtualGuardImpl(c10::kCUDA).setDevice(device);
    // As on NVIDIA's cards, float32 is exact, and 16-bit products are added in float32.
    context.setAllowTF32CuDNN(false);
    context.setAllowBF16ReductionCuBLAS(false);
    context.setAllowFP16ReductionCuBLAS(false);
    return std::make_unique<RocmCard>(device, CardProperties{.name = list_hip_card(index).name});
  }
};

}  // namespace

Driver* built_in_driver() {
  static RocmDriver driver;
  return &driver;
}

}  // namespace sinew
