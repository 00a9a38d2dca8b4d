// Highway includes this file once per instruction set. The *-inl.h files are its parts.

#include "kernels/simd/loops.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <type_traits>
#include <utility>

#include "kernels/simd/int8.h"
#include "kernels/simd/targets.h"

#define HWY_DISABLED_TARGETS (SINEW_UNUSED_TARGETS | HWY_AVX3_DL)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/loops.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/activation-inl.h"
#include "kernels/simd/group_norm-inl.h"
#include "kernels/simd/norm-inl.h"
#include "kernels/simd/optimizer-inl.h"
#include "kernels/simd/product-inl.h"
#include "kernels/simd/rope-inl.h"
// clang-format on

namespace sinew::kernels::simd::HWY_NAMESPACE {

const Loops* target_loops() {
  static const Loops table{
      .name = hwy::TargetName(HWY_TARGET),
      .lanes = kLanes,
      .panel_width = kPanelWidth,
      .multiply = multiply,
      .copy = copy,
      .add = add,
      .transpose = transpose<float>,
      .transpose_shorts = transpose<std::uint16_t>,
      .widen = widen,
      .widen_bytes = widen_bytes,
      .round_to_bytes = round_to_bytes,
      .softmax = softmax,
      .softmax_backward = softmax_backward,
      .scale_rows = scale_rows,
      .norm = norm,
      .norm_backward = norm_backward,
      .gated_residual = gated_residual,
      .gated_residual_backward = gated_residual_backward,
      .gelu = ungated<gelu_at>,
      .gelu_backward = ungated_backward<gelu_at>,
      .gelu_tanh = ungated<gelu_tanh_at>,
      .gelu_tanh_backward = ungated_backward<gelu_tanh_at>,
      .gated_gelu = gated<gelu_tanh_at>,
      .gated_gelu_backward = gated_backward<gelu_tanh_at>,
      .gated_silu = gated<silu_at>,
      .gated_silu_backward = gated_backward<silu_at>,
      .group_norm_mish = group_norm_mish,
      .group_norm_mish_backward = group_norm_mish_backward,
      .rotate = rotate,
      .adamw = adamw,
      .sum_of_squares = sum_of_squares,
  };
  return &table;
}

}  // namespace sinew::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sinew::kernels::simd {

HWY_EXPORT(target_loops);

const Loops* loops() { return HWY_DYNAMIC_DISPATCH(target_loops)(); }

}  // namespace sinew::kernels::simd
#endif
