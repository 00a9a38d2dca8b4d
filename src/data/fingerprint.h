#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "data/dataset.h"

namespace sinew {

/// 16 digits by which ranks find out that they were given different data. They cover the sampled
/// features, the episodes and their lengths, a mixture's weights, and the numbers and tasks of a
/// few hundred frames spread over those episodes. They depend on no path, and no picture is
/// decoded.
std::string data_fingerprint(const Dataset& dataset, const SampleSpec& spec,
                             std::span<const std::int64_t> episodes);

}  // namespace sinew
