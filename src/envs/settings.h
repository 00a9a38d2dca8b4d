#pragma once

#include <vector>

#include "base/declarations.h"

namespace sinew {

/// The flags of each simulator.
std::vector<TypeSettings> env_settings();

}  // namespace sinew
