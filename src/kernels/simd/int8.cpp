// Highway includes this file once per instruction set.

#include "kernels/simd/int8.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "kernels/simd/targets.h"

// AVX3_DL, which the other loops leave out, is AVX-512 with VNNI.
#define HWY_DISABLED_TARGETS SINEW_UNUSED_TARGETS
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/int8.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/quantize-inl.h"
#include "kernels/simd/int8_product-inl.h"
// clang-format on

namespace sinew::kernels::simd::HWY_NAMESPACE {

template <class Sums>
constexpr Int8Loops kInt8Loops{kInt8PanelWidth, quantize_rows, quantize_panel<Sums>,
                               multiply_int8<Sums>};

const Int8Loops* target_int8_loops([[maybe_unused]] Int8Sums sums) {
#if HWY_TARGET == HWY_AVX2
  if (sums == Int8Sums::kAsWithVnni) return &kInt8Loops<QuadSums>;
#endif
  constexpr bool kPairsAreQuicker = HWY_ARCH_X86 != 0 && HWY_TARGET > HWY_AVX3_DL;
  return &kInt8Loops<std::conditional_t<kPairsAreQuicker, PairSums, QuadSums>>;
}

}  // namespace sinew::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sinew::kernels::simd {

HWY_EXPORT(target_int8_loops);

const Int8Loops* int8_loops(Int8Sums sums) { return HWY_DYNAMIC_DISPATCH(target_int8_loops)(sums); }

}  // namespace sinew::kernels::simd
#endif
