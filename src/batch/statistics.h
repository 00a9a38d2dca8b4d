#pragma once

#include <map>
#include <string>
#include <vector>

namespace sinew {

/// One feature's statistics under LeRobot's names (min, max, mean, std, count, q01, q10, q50, q90,
/// q99), flattened: one value per dimension, or per channel for a camera. `count` has one value.
using FeatureStatistics = std::map<std::string, std::vector<double>>;

/// By feature name.
using Statistics = std::map<std::string, FeatureStatistics>;

}  // namespace sinew
