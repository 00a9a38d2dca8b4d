#pragma once

#include <memory>

#include "data/dataset.h"

namespace sinew::lerobot {

struct Metadata;
class FrameTable;

/// Both belong to the dataset.
struct Files {
  const Metadata& metadata;
  const FrameTable& table;
};

/// Opens a v2.0, v2.1 or v3.0 dataset. Where info.json and the files disagree, the files count.
std::unique_ptr<Dataset> open(const fs::path& root, const DatasetOptions& options);

}  // namespace sinew::lerobot
