#include "eval/actor.h"

#include "eval/remote_policy.h"

namespace sinew {

const PolicySpec* Actor::spec() const {
  if (remote != nullptr) return &remote->spec();
  return local != nullptr ? &local->spec() : nullptr;
}

}  // namespace sinew
