#include "kernels/simd/loops.h"

namespace sinew::kernels::simd {

const Loops* loops() { return nullptr; }

}  // namespace sinew::kernels::simd
