#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "device/ranges.h"
#include "layers/block_set.h"
#include "layers/parameters.h"
#include "layers/recomputation.h"

namespace sinew {

/// The base of every block, which enters it in its model's `BlockSet`.
class NamedBlock {
 public:
  explicit NamedBlock(const Scope& scope)
      : set_(&scope.set().block_set()), info_(&scope.set().add_block(scope.prefix())) {}

  /// The prefix of its parameters' names.
  [[nodiscard]] const std::string& name() const { return info_->name; }
  [[nodiscard]] const BlockInfo& info() const { return *info_; }
  [[nodiscard]] const BlockSet& set() const { return *set_; }

 private:
  const BlockSet* set_;
  const BlockInfo* info_;
};

/// Tells the observers of one forward pass, and sees to it that they hear of its backward pass.
class ObservedRun {
 public:
  explicit ObservedRun(const NamedBlock& block);
  void finish(at::TensorList results) const;

 private:
  const NamedBlock* block_;
  std::uint64_t first_node_ = 0;
};

/// A model is a list of blocks, and runs each through this one call. LibTorch has no module hooks,
/// so whatever must happen around a block belongs here, where models know nothing of it.
///
/// A block's `forward` reads nothing but its arguments and its parameters, runs no
/// other block, and gives a tensor or something with `tensors()`. It may be called again with its
/// `KeptArgument`s, so their tensors must not be changed in place before the backward pass.
template <class Block, class... Inputs>
auto run_block(const Block& block, const Inputs&... inputs) {
  const ProfileRange range(block.name());
  const bool is_recomputed = block.info().is_recomputed && at::GradMode::is_enabled();
  if (!is_recomputed && !block.set().is_observed()) return block.forward(inputs...);

  const ObservedRun run(block);
  std::optional<DroppedActivations> dropped;
  if (is_recomputed) {
    dropped.emplace(block.set(), block.info(),
                    [&block, ... kept = KeptArgument<Inputs>(inputs)]() mutable {
                      static_cast<void>(block.forward(kept.get()...));
                    });
  }
  auto result = block.forward(inputs...);
  dropped.reset();
  if constexpr (std::is_same_v<decltype(result), at::Tensor>) {
    run.finish(result);
  } else {
    run.finish(result.tensors());
  }
  return result;
}

/// `depth` blocks, made by `make(scope / index, index)`.
template <class Make>
auto make_blocks(const Scope& scope, std::int64_t depth, const Make& make) {
  std::vector<decltype(make(scope, depth))> blocks;
  blocks.reserve(depth);
  for (std::int64_t i = 0; i < depth; ++i) blocks.push_back(make(scope / i, i));
  return blocks;
}

}  // namespace sinew
