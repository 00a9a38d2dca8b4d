#pragma once

#include "layers/parameters.h"
#include "policies/weight_file.h"

namespace sinew {

/// Writes `file` into `folder` for parameters that are not loaded, reading each through `fill` in
/// its turn. Each keeps its `stored_type`, which is float32 for one that an adapter changes.
void stream_weights(const WeightFile& file, const ParameterSet::Fill& fill, const fs::path& folder);

}  // namespace sinew
