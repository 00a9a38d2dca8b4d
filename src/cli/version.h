#pragma once

#include <string>

namespace sinew {

/// What `sinew --version` prints: "sinew 0.1.0", and then what tells this build from others.
std::string describe_build();

}  // namespace sinew
