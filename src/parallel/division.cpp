#include "parallel/division.h"

#include <algorithm>

namespace sinew {
namespace {

BatchShare even_share(BatchShare whole, std::int64_t index, std::int64_t count) {
  const std::int64_t least = whole.size / count;
  const std::int64_t larger = whole.size % count;
  return {.offset = whole.offset + (index * least) + std::min(index, larger),
          .size = least + (index < larger ? 1 : 0)};
}

}  // namespace

std::int64_t BatchDivision::passes() const {
  return ((global_size - 1) / (batch_size * ranks)) + 1;
}

std::vector<BatchShare> BatchDivision::shares(std::int64_t rank) const {
  std::vector<BatchShare> own(passes());
  for (std::int64_t pass = 0; pass < std::ssize(own); ++pass) {
    own[pass] = even_share(even_share({.size = global_size}, pass, std::ssize(own)), rank, ranks);
  }
  return own;
}

}  // namespace sinew
