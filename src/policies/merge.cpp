#include "policies/merge.h"

#include <ATen/ATen.h>

#include "base/progress.h"
#include "formats/safetensors.h"

namespace sinew {

void stream_weights(const WeightFile& file, const ParameterSet::Fill& fill,
                    const fs::path& folder) {
  std::vector<SafetensorsLayout::Entry> entries;
  for (const auto& [name, tensor] : file.tensors) {
    const Parameter* parameter = tensor.parameter;
    entries.push_back({.name = name,
                       .dtype = parameter != nullptr ? parameter->stored_type : at::kBFloat16,
                       .shape = tensor.shape});
  }
  const fs::path path = folder / file.name;
  const SafetensorsLayout layout(path, std::move(entries), {{"format", "pt"}});
  AtomicFile output(path);
  output.write(layout.header);
  Progress progress("merging", std::ssize(layout.entries), "tensors");
  for (const SafetensorsLayout::Entry& entry : layout.entries) {
    const Parameter* parameter = file.tensors.at(entry.name).parameter;
    const at::Tensor values = at::empty(entry.shape, entry.dtype);
    if (parameter != nullptr) {
      fill(*parameter, values.view(parameter->shape));
    } else {
      values.zero_();
    }
    output.write({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
    progress.advance();
  }
  output.commit();
  file.write_torch_files(folder);
}

}  // namespace sinew
