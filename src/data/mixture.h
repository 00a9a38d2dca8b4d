#pragma once

#include <map>
#include <memory>
#include <string>

#include "data/dataset.h"

namespace sinew {

/// The datasets of `options.members()` as one, with their episodes and frames numbered through in
/// order. `DatasetInfo::parts` lists them, and batch/mixed.h describes the batches.
///
/// It has every camera that any of them has, and the other features that all have alike. The state
/// and the action are listed as the first dataset has them. `rename_map` applies to each dataset,
/// wherever that has no entry of its own for the feature.
std::unique_ptr<Dataset> open_mixture(const DatasetOptions& options,
                                      const std::map<std::string, std::string>& rename_map = {});

}  // namespace sinew
