#include "base/error.h"
#include "envs/aloha/aloha.h"

namespace sinew {

std::unique_ptr<Simulator> make_aloha(const AlohaOptions& /*options*/) {
  fail("--env.type=aloha needs MuJoCo. Build Sinew with -DSINEW_WITH_MUJOCO=ON.");
}

}  // namespace sinew
