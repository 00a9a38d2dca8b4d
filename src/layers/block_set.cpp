#include "layers/block_set.h"

#include <ranges>
#include <utility>

namespace sinew {

const BlockInfo& BlockSet::declare(std::string name) {
  return blocks_.emplace_back(BlockInfo{.name = std::move(name), .index = blocks_.size()});
}

std::vector<std::string> BlockSet::names() const {
  std::vector<std::string> names;
  names.reserve(blocks_.size());
  for (const BlockInfo& block : blocks_) names.push_back(block.name);
  return names;
}

void BlockSet::recompute_every(std::int64_t stride) {
  for (BlockInfo& block : blocks_) {
    block.is_recomputed = stride > 0 && static_cast<std::int64_t>(block.index) % stride == 0;
  }
}

void BlockSet::tell_before(const BlockCall& call) const {
  for (BlockObserver* observer : observers_) observer->before(call);
}

void BlockSet::tell_after(const BlockCall& call) const {
  for (BlockObserver* observer : std::views::reverse(observers_)) observer->after(call);
}

}  // namespace sinew
