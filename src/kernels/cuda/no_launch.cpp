#include "kernels/cuda/launch.h"

namespace sinew::kernels::cuda {

Launcher native_launcher() { return nullptr; }

}  // namespace sinew::kernels::cuda
