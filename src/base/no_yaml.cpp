#include "base/json.h"

namespace sinew {

Json parse_yaml(std::string_view /*text*/, std::string_view source) {
  fail("{} is not JSON, and this build cannot read YAML. Rebuild with -DSINEW_WITH_YAML=ON.",
       source);
}

}  // namespace sinew
