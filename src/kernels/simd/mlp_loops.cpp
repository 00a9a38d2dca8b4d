// Highway includes this file once per instruction set, as it does loops.cpp.

#include "kernels/simd/mlp_loops.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <numbers>

#include "kernels/simd/targets.h"

#define HWY_DISABLED_TARGETS (SINEW_UNUSED_TARGETS | HWY_AVX3_DL)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/mlp_loops.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/mlp-inl.h"
// clang-format on

namespace sinew::kernels::simd::HWY_NAMESPACE {

const MlpLoops* target_mlp_loops() {
  static const MlpLoops table{
      .multiply = multiply_small,
      .activate = activate_rows,
      .activate_backward = activate_rows_backward,
      .add_rows = add_up_rows,
  };
  return &table;
}

}  // namespace sinew::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sinew::kernels::simd {

HWY_EXPORT(target_mlp_loops);

const MlpLoops* mlp_loops() { return HWY_DYNAMIC_DISPATCH(target_mlp_loops)(); }

}  // namespace sinew::kernels::simd
#endif
