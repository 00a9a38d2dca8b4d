#pragma once

#include <ATen/core/Tensor.h>

#include "device/card.h"

namespace sinew {

/// `tensor` on `device`; itself if it is there already, or undefined. The way to a card leads
/// through pinned memory and does not wait for the card, and `tensor` may change at once.
///
/// Inside a function that `GraphCache` runs, the values become a constant of the graph, and the
/// result must not be changed in place.
at::Tensor to_device(const at::Tensor& tensor, c10::Device device);

/// A tensor on its way to the CPU. The host goes on, and waits only when it asks for the values.
class Download {
 public:
  explicit Download(const at::Tensor& tensor);
  [[nodiscard]] bool has_arrived() const { return !fence_.is_passed || fence_.is_passed(); }
  /// Waits for the copy, and for no work that was queued after it.
  [[nodiscard]] const at::Tensor& values() const;

 private:
  at::Tensor values_;
  Card::Fence fence_;
};

/// Waits until `device` has done all its work, as a clock must before it is read.
void synchronize(c10::Device device);

}  // namespace sinew
