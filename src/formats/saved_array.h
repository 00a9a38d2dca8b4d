#pragma once

#include <ATen/core/Tensor.h>

#include "base/files.h"

namespace sinew {

/// The one array in a file that `torch.save` wrote: a NumPy array, a tensor, or a list of equal
/// ones, which is stacked. The file's pickle is read as data. Nothing that it names is run, and one
/// that holds anything else, or more than 256 MB, is refused.
at::Tensor read_saved_array(const fs::path& path);

}  // namespace sinew
