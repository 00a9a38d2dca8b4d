#include "render/cpu/kernels.h"

namespace sinew::raster {

const Kernels* avx2_kernels() { return nullptr; }

}  // namespace sinew::raster
