#include "policies/weight_file.h"

#include <ATen/ops/zeros.h>

#include "base/error.h"
#include "formats/safetensors.h"
#include "formats/torch_file.h"
#include "layers/parameters.h"
#include "policies/policy.h"

namespace sinew {
namespace {

at::Tensor values_to_store(const StoredTensor& tensor) {
  if (tensor.parameter == nullptr) return at::zeros({}).expand(tensor.shape);
  at::Tensor values = tensor.parameter->value.detach().reshape(tensor.shape);
  if (!tensor.may_narrow) return values;
  const at::Tensor rounded = values.to(at::kBFloat16);
  return rounded.to(values.scalar_type()).equal(values) ? rounded : values;
}

}  // namespace

WeightFile WeightFile::of(const ParameterSet& parameters) {
  if (parameters.is_constant()) fail("A policy that was loaded for inference cannot be saved.");
  WeightFile file;
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.presence == Presence::kListed) continue;
    file.tensors[parameter.name] = {.parameter = &parameter, .shape = parameter.shape};
  }
  return file;
}

void WeightFile::write(const fs::path& folder) const {
  NamedTensors values;
  for (const auto& [stored_name, tensor] : tensors) values[stored_name] = values_to_store(tensor);
  write_safetensors(folder / name, values, {{"format", "pt"}});
  write_torch_files(folder);
}

void WeightFile::write_torch_files(const fs::path& folder) const {
  for (const auto& [file, prefix] : torch_files) {
    const auto first = tensors.lower_bound(prefix);
    if (first == tensors.end() || !first->first.starts_with(prefix)) continue;
    write_torch_file(folder / file, SafetensorsFile(folder / name), prefix);
  }
}

WeightFile Policy::weight_file() const { return {}; }

void Policy::save_settings(const fs::path& /*folder*/, const fs::path& /*final_folder*/) const {
  fail("A {} policy cannot be saved.", spec().type);
}

void Policy::save(const fs::path& folder, const fs::path& final_folder) const {
  weight_file().write(folder);
  save_settings(folder, final_folder);
}

}  // namespace sinew
