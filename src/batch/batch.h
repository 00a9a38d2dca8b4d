#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace sinew {

using NamedTensors = std::map<std::string, at::Tensor, std::less<>>;

/// B samples under LeRobot's feature names, unnormalised and on the CPU. Every tensor's first axis
/// is B. Pictures are [B, height, width, 3]: uint8, or float32 in 0..1 after augmentation.
struct Batch {
  NamedTensors tensors;
  /// One instruction per sample.
  std::vector<std::string> task;

  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(task.size()); }
  [[nodiscard]] bool contains(std::string_view name) const { return tensors.contains(name); }
  /// Fails, listing what the batch holds, if `name` is absent.
  [[nodiscard]] const at::Tensor& at(std::string_view name) const;
  /// Samples [begin, end), sharing memory.
  [[nodiscard]] Batch slice(std::int64_t begin, std::int64_t end) const;
};

/// Joins batches that have the same features.
Batch concatenate(std::span<const Batch> batches);

}  // namespace sinew
