#include "base/error.h"
#include "envs/tabletop/tabletop.h"

namespace sinew {

std::unique_ptr<Simulator> make_tabletop(const TabletopOptions& /*options*/) {
  fail("--env.type=tabletop needs MuJoCo. Build Sinew with -DSINEW_WITH_MUJOCO=ON.");
}

}  // namespace sinew
