#pragma once

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <memory>
#include <utility>

#include "device/card.h"

namespace sinew {

/// A card with one queue and no graphs, through what LibTorch asks of every device. A vendor's
/// driver adds the figures of its memory.
class QueuedCard : public Card {
 public:
  QueuedCard(c10::Device device, CardProperties properties)
      : device_(device), properties_(std::move(properties)), has_pinned_memory_(can_pin()) {}

  [[nodiscard]] c10::Device device() const final { return device_; }
  [[nodiscard]] const CardProperties& properties() const final { return properties_; }

  at::Tensor allocate_pinned(at::IntArrayRef sizes, at::ScalarType type) final {
    return at::empty(sizes, at::TensorOptions(type).pinned_memory(has_pinned_memory_));
  }

  at::Tensor upload(const at::Tensor& pinned) final {
    return pinned.to(device_, pinned.scalar_type(), /*non_blocking=*/has_pinned_memory_);
  }

  Fence fence() final {
    const auto event = std::make_shared<c10::Event>(device_.type());
    event->record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
    return {.is_passed = [event] { return event->query(); },
            .wait = [event] { event->synchronize(); }};
  }

 private:
  static bool can_pin() {
    try {
      return at::empty({1}, at::TensorOptions().pinned_memory(true)).is_pinned();
    } catch (const c10::Error&) {
      return false;
    }
  }

  c10::Device device_;
  CardProperties properties_;
  bool has_pinned_memory_;
};

}  // namespace sinew
