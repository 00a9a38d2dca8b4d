#pragma once

#include <string_view>

#include "policies/processors.h"
#include "policies/stored_weights.h"

// Up to version 0.3, LeRobot had no processor files, and kept statistics among the weights.
namespace sinew {

bool is_embedded_statistic(std::string_view tensor_name);

/// The processors that such a checkpoint's weights and config.json amount to.
Processors read_embedded_processors(const fs::path& folder, const StoredWeights& weights);

}  // namespace sinew
