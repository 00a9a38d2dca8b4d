#pragma once

#include <memory>

#include "data/dataset.h"

namespace sinew::rlds {

/// The dataset in the NAME/VERSION folder `path`, as `options.rlds` selects and maps it.
std::unique_ptr<Dataset> open(const fs::path& path, const DatasetOptions& options);

}  // namespace sinew::rlds
