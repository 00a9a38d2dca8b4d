// Highway includes this file once per instruction set, as it does loops.cpp.

#include "kernels/simd/picture_loops.h"

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/simd/targets.h"
#include "kernels/simd/winograd_maps.h"

#define HWY_DISABLED_TARGETS (SINEW_UNUSED_TARGETS | HWY_AVX3_DL)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/picture_loops.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/picture-inl.h"
// clang-format on

namespace sinew::kernels::simd::HWY_NAMESPACE {

const PictureLoops* target_picture_loops() {
  static const PictureLoops table{
      .winograd = {winograd_loops<WinogradMaps<kPointsForTwo>>(),
                   winograd_loops<WinogradMaps<kPointsForFour>>()},
      .finish = finish_rows,
      .maximum = maximum_of_cells,
  };
  return &table;
}

}  // namespace sinew::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sinew::kernels::simd {

HWY_EXPORT(target_picture_loops);

const PictureLoops* picture_loops() { return HWY_DYNAMIC_DISPATCH(target_picture_loops)(); }

}  // namespace sinew::kernels::simd
#endif
