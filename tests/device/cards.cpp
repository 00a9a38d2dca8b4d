#include "device/cards.h"

#include <ATen/ATen.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "device/gpu.h"
#include "device/simulated_memory.h"
#include "kernels/cuda/launch.h"

namespace sinew::test {
namespace {

using simulated::kDevice;

std::atomic<std::int64_t> kernel_count = 0;
std::int64_t recording_count = 0;
std::int64_t fence_wait_count = 0;

/// What a block of threads does in launch.cu, one pack after another.
struct HostBlock {
  int packs;

  template <class Visit>
  void each(const Visit& visit) const {
    for (int pack = packs - 1; pack >= 0; --pack) visit(pack);
  }

  template <class Value>
  [[nodiscard]] float sum(const Value& value) const {
    float total = 0;
    each([&](int pack) { total += value(pack); });
    return total;
  }

  template <class Value>
  [[nodiscard]] float max(const Value& value) const {
    float largest = -std::numeric_limits<float>::infinity();
    each([&](int pack) { largest = std::max(largest, value(pack)); });
    return largest;
  }
};

/// A kernel's arguments, with the card's addresses turned into the host's.
template <class Body>
Body unmarked(const Body& body) {
  std::array<std::uint64_t, sizeof(Body) / sizeof(std::uint64_t)> words{};
  std::memcpy(words.data(), &body, sizeof(Body));
  for (std::uint64_t& word : words) {
    if (word >> 48U == simulated::kAddressMark >> 48U) word ^= simulated::kAddressMark;
  }
  return std::bit_cast<Body>(words);
}

template <class Body>
void run_body(const Body& body) {
  if constexpr (kernels::cuda::ItemKernel<Body>) {
    TORCH_CHECK(body.items() > 0, "a card refuses an empty grid");
    for (int item = body.items() - 1; item >= 0; --item) body(item);
  } else {
    TORCH_CHECK(body.rows > 0 && body.packs > 0, "a card refuses an empty grid");
    for (int row = body.rows - 1; row >= 0; --row) body(row, HostBlock{body.packs});
  }
}

void launch_on_host(const kernels::cuda::Kernel& kernel, c10::Device /*device*/) {
  ++kernel_count;
  simulated::enqueue(
      [kernel] { std::visit([](const auto& body) { run_body(unmarked(body)); }, kernel); });
}

class SimulatedCard final : public Card {
 public:
  [[nodiscard]] c10::Device device() const override { return kDevice; }
  [[nodiscard]] const CardProperties& properties() const override { return properties_; }
  [[nodiscard]] std::int64_t free_bytes() const override { return std::int64_t{1} << 30U; }
  [[nodiscard]] std::int64_t peak_bytes() const override { return 0; }

  at::Tensor allocate_pinned(at::IntArrayRef sizes, at::ScalarType type) override {
    return at::empty(sizes, type);
  }
  at::Tensor upload(const at::Tensor& pinned) override {
    return at::empty_like(pinned, kDevice).copy_(pinned, /*non_blocking=*/true);
  }
  Fence fence() override {
    // The slowest card there could be: it passes a fence only when the host waits for it.
    const std::int64_t number = ++fences_;
    return {.is_passed = [this, number] { return passed_ >= number; },
            .wait =
                [this, number] {
                  ++fence_wait_count;
                  passed_ = std::max(passed_, number);
                }};
  }
  Replay record(const std::function<void()>& rehearse, const std::function<void()>& work) override {
    ++recording_count;
    rehearse();
    return simulated::record(work);
  }

 private:
  std::int64_t fences_ = 0;
  std::int64_t passed_ = 0;
  CardProperties properties_{
      .name = "simulated card", .has_bf16 = true, .has_fp16 = true, .has_flash_attention = true};
};

/// What autograd asks of a device: it has one stream, and so never has anything to wait for.
struct SimulatedGuard final : c10::impl::NoOpDeviceGuardImpl<c10::kPrivateUse1> {
  [[nodiscard]] c10::Device exchangeDevice(c10::Device /*device*/) const override {
    return kDevice;
  }
  [[nodiscard]] c10::Device getDevice() const override { return kDevice; }
  [[nodiscard]] c10::Stream getStream(c10::Device /*device*/) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, kDevice);
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    return stream;
  }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
};

// Before any backward pass, since autograd starts its device threads only once.
C10_REGISTER_GUARD_IMPL(PrivateUse1, SimulatedGuard);

struct SimulatedHooks final : at::PrivateUse1HooksInterface {
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return true; }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
};

c10::Device install_simulated_card() {
  static SimulatedHooks hooks;
  c10::register_privateuse1_backend("simulated");
  at::RegisterPrivateUse1HooksInterface(&hooks);
  kernels::cuda::set_launcher(c10::kPrivateUse1, launch_on_host);
  return add_card(std::make_unique<SimulatedCard>()).device();
}

struct ProcessCard {
  c10::Device device;
  /// Why the card is not a real one.
  std::string obstacle;
};

ProcessCard choose_card() {
  try {
    return {open_device("cuda"), ""};
  } catch (const Error& error) {
    return {install_simulated_card(), error.what()};
  }
}

}  // namespace

void CardTest::SetUp() {
  static const ProcessCard card = choose_card();
  if (is_simulated() && card.device.is_cuda()) GTEST_SKIP() << "a real card is tested instead";
  if (!is_simulated() && !card.device.is_cuda()) {
    GTEST_SKIP() << card.obstacle.substr(0, card.obstacle.find(". "));
  }
  device_ = card.device;
}

CardCounts CardTest::count(const std::function<void()>& work) {
  const CardCounts before{simulated::wait_count(), fence_wait_count, kernel_count, recording_count};
  work();
  return {simulated::wait_count() - before.waits, fence_wait_count - before.fence_waits,
          kernel_count - before.kernels, recording_count - before.recordings};
}

std::string name_of_kind(const ::testing::TestParamInfo<CardKind>& info) {
  return info.param == CardKind::kSimulated ? "Simulated" : "Real";
}

}  // namespace sinew::test
