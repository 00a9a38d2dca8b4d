#include "device/simulated_card.h"

#include <ATen/ATen.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <utility>

#include "device/simulated_memory.h"

namespace sinew::test::simulated {
namespace {

std::int64_t recordings = 0;
std::int64_t fence_waits = 0;

class SimulatedCard final : public Card {
 public:
  explicit SimulatedCard(CardProperties properties) : properties_(std::move(properties)) {}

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
                  ++fence_waits;
                  passed_ = std::max(passed_, number);
                }};
  }
  Replay record(const std::function<void()>& rehearse, const std::function<void()>& work) override {
    ++recordings;
    rehearse();
    return simulated::record(work);
  }

 private:
  std::int64_t fences_ = 0;
  std::int64_t passed_ = 0;
  CardProperties properties_;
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

}  // namespace

void register_device(const std::string& name) {
  static SimulatedHooks hooks;
  c10::register_privateuse1_backend(name);
  at::RegisterPrivateUse1HooksInterface(&hooks);
}

std::unique_ptr<Card> make_card(CardProperties properties) {
  return std::make_unique<SimulatedCard>(std::move(properties));
}

std::int64_t fence_wait_count() { return fence_waits; }
std::int64_t recording_count() { return recordings; }

}  // namespace sinew::test::simulated
