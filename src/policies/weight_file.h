#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/files.h"

namespace sinew {

class ParameterSet;
struct Parameter;

/// Where the values of one tensor of a weight file come from.
struct StoredTensor {
  /// Several tensors may name one parameter. Null for a tensor of zeros.
  const Parameter* parameter = nullptr;
  /// With as many values as the parameter has.
  std::vector<std::int64_t> shape;
  /// For a frozen parameter: it is stored as bfloat16 if that loses nothing. All else is float32.
  bool may_narrow = false;
};

/// The safetensors file of a policy's folder, described without touching a value. Processes that
/// each hold a part of the parameters can thus write it together.
struct WeightFile {
  std::string name = "model.safetensors";
  /// By their names in the file.
  std::map<std::string, StoredTensor> tensors;
  /// For a reference that reads some modules from files of `torch.save`: each file's name, and how
  /// the names of its tensors begin. They are copies, and one without tensors is not written.
  std::map<std::string, std::string> torch_files;

  /// Every parameter that training loads, under its own name.
  static WeightFile of(const ParameterSet& parameters);

  /// Writes `folder / name` from this process, which must hold all values, loaded for training.
  void write(const fs::path& folder) const;
  /// Makes the `torch_files` of `folder / name`, once that is complete. `write` does so itself.
  void write_torch_files(const fs::path& folder) const;
};

}  // namespace sinew
