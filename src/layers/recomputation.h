#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "layers/block_set.h"

namespace sinew {

/// Activation checkpointing. While it lives, the tensors that this thread's operators save for the
/// backward pass are dropped. The graph is recorded as ever, so gradients keep their bits and their
/// order. When it first asks for one of those tensors, `again` is called to save the same ones
/// anew, and is left by an exception as soon as the last is back.
class DroppedActivations {
 public:
  DroppedActivations(const BlockSet& blocks, const BlockInfo& block, std::function<void()> again);
  ~DroppedActivations();
  DroppedActivations(const DroppedActivations&) = delete;
  DroppedActivations& operator=(const DroppedActivations&) = delete;
};

/// While it lives, `weight` and its views are saved as if no block were recomputed. This is for a
/// weight whose memory its owner frees and fills again by itself.
class UndroppedWeight {
 public:
  explicit UndroppedWeight(const at::Tensor& weight);
  ~UndroppedWeight();
  UndroppedWeight(const UndroppedWeight&) = delete;
  UndroppedWeight& operator=(const UndroppedWeight&) = delete;
};

/// Whether this thread is running a block for the second time, which must then leave no trace.
bool is_recomputing();

/// A block's argument, kept for its recomputation. A copy serves unless the argument refers to
/// something that will have changed or gone by then: such a type specialises this.
template <class Argument>
class KeptArgument {
 public:
  explicit KeptArgument(Argument argument) : copy_(std::move(argument)) {}
  [[nodiscard]] const Argument& get() const { return copy_; }

 private:
  Argument copy_;
};

template <class Argument>
class KeptArgument<Argument*> {
 public:
  explicit KeptArgument(const Argument* argument) {
    if (argument != nullptr) copy_ = *argument;
  }
  [[nodiscard]] const Argument* get() const { return copy_ ? &*copy_ : nullptr; }

 private:
  std::optional<std::remove_const_t<Argument>> copy_;
};

}  // namespace sinew
