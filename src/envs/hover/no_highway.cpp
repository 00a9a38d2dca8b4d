#include "envs/hover/fleet.h"

namespace sinew::hover {

std::unique_ptr<Fleet> make_vector_fleet(const Settings& /*settings*/, std::int64_t /*count*/) {
  return nullptr;
}

}  // namespace sinew::hover
