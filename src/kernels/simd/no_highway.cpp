#include "kernels/simd/int8.h"
#include "kernels/simd/loops.h"
#include "kernels/simd/mlp_loops.h"
#include "kernels/simd/picture_loops.h"

namespace sinew::kernels::simd {

const Loops* loops() { return nullptr; }
const Int8Loops* int8_loops(Int8Sums /*sums*/) { return nullptr; }
const MlpLoops* mlp_loops() { return nullptr; }
const PictureLoops* picture_loops() { return nullptr; }

}  // namespace sinew::kernels::simd
