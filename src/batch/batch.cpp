#include "batch/batch.h"

#include <ATen/ops/cat.h>

#include "base/error.h"

namespace sinew {

const at::Tensor& Batch::at(std::string_view name) const {
  const auto found = tensors.find(name);
  if (found == tensors.end()) {
    std::vector<std::string_view> names;
    for (const auto& [present, tensor] : tensors) names.emplace_back(present);
    fail("The input lacks \"{}\". It has: {}.", name, fmt::join(names, ", "));
  }
  return found->second;
}

Batch Batch::slice(std::int64_t begin, std::int64_t end) const {
  Batch part{.task = {task.begin() + begin, task.begin() + end}};
  for (const auto& [name, tensor] : tensors) part.tensors[name] = tensor.slice(0, begin, end);
  return part;
}

Batch concatenate(std::span<const Batch> batches) {
  Batch joined;
  if (batches.empty()) return joined;
  for (const Batch& batch : batches) {
    joined.task.insert(joined.task.end(), batch.task.begin(), batch.task.end());
  }
  for (const auto& [name, first] : batches.front().tensors) {
    std::vector<at::Tensor> parts;
    for (const Batch& batch : batches) parts.push_back(batch.at(name));
    joined.tensors[name] = at::cat(parts);
  }
  return joined;
}

}  // namespace sinew
