#pragma once

#include <string>
#include <vector>

#include "data/dataset.h"

namespace sinew {

struct Findings {
  /// What would stop training.
  std::vector<std::string> errors;
  /// What Sinew works around, or what may make training worse.
  std::vector<std::string> warnings;
};

struct CheckSettings {
  /// Without it, videos are only compared with the table, and embedded pictures are not read.
  bool decode = true;
};

/// Reads everything, on ATen's threads. Of one feature's errors only the first few are listed.
Findings check_dataset(const Dataset& dataset, const CheckSettings& settings = {});

}  // namespace sinew
