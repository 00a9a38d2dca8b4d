#pragma once

#include <vector>

#include "base/declarations.h"

namespace sinew {

/// The flags of each policy type, with the defaults of a new full-size model.
std::vector<TypeSettings> policy_settings();

}  // namespace sinew
