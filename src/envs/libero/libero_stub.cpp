#include "base/error.h"
#include "envs/libero/libero.h"

namespace sinew {

std::unique_ptr<Simulator> make_libero(const LiberoOptions& /*options*/) {
  fail("--env.type=libero needs MuJoCo. Build Sinew with -DSINEW_WITH_MUJOCO=ON.");
}

}  // namespace sinew
