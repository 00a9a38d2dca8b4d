#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "layers/parameters.h"

namespace sinew {

/// A model is a list of blocks, and runs each through this one call. LibTorch has no module hooks,
/// so whatever must happen around a block belongs here, where models know nothing of it.
///
/// A block's `forward` reads nothing but its arguments and the parameters under its `name()`.
template <class Block, class... Inputs>
auto run_block(const Block& block, Inputs&&... inputs) {
  RECORD_USER_SCOPE(block.name());
  return block.forward(std::forward<Inputs>(inputs)...);
}

/// `depth` blocks, made by `make(scope / index, index)`.
template <class Make>
auto make_blocks(const Scope& scope, std::int64_t depth, const Make& make) {
  std::vector<decltype(make(scope, depth))> blocks;
  blocks.reserve(depth);
  for (std::int64_t i = 0; i < depth; ++i) blocks.push_back(make(scope / i, i));
  return blocks;
}

/// The base of every block, which holds its name.
class NamedBlock {
 public:
  explicit NamedBlock(const Scope& scope) : name_(scope.prefix()) {}
  /// The prefix of its parameters' names.
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  std::string name_;
};

}  // namespace sinew
