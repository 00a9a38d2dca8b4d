// The kernels for x86 processors with AVX2. kernels_portable.cpp says what each primitive does.

#include <immintrin.h>

#include "render/cpu/vectors.h"

namespace sinew::raster {
namespace {

/// For each set of lanes, their indices, a byte each.
constexpr std::array<std::uint64_t, 256> kChosenLanes = [] {
  std::array<std::uint64_t, 256> table{};
  for (unsigned lanes = 0; lanes < table.size(); ++lanes) {
    for (int lane = kLanes - 1; lane >= 0; --lane) {
      if (((lanes >> lane) & 1U) != 0) table[lanes] = (table[lanes] << 8) | lane;
    }
  }
  return table;
}();

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,bmi,bmi2,popcnt"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,bmi,bmi2,popcnt")
#endif

namespace avx2 {

inline unsigned sign_bits(Ints lanes) { return _mm256_movemask_ps(__m256(lanes)); }
inline Floats square_root(Floats x) { return _mm256_sqrt_ps(x); }
inline Ints round_to_ints(Floats x) { return Ints(_mm256_cvtps_epi32(x)); }
inline Words compress(Words values, unsigned lanes) {
  const __m128i order = _mm_cvtsi64_si128(static_cast<std::int64_t>(kChosenLanes[lanes]));
  return Words(_mm256_permutevar8x32_epi32(__m256i(values), _mm256_cvtepu8_epi32(order)));
}
template <class Vector>
[[gnu::always_inline]] inline void overwrite(void* to, Vector vector) {
  asm("" : "+x"(vector));
  std::memcpy(to, &vector, sizeof(vector));
}

#include "render/cpu/kernels-inl.h"

}  // namespace avx2

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

}  // namespace

const Kernels* avx2_kernels() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") ? &avx2::kKernels
                                                                          : nullptr;
}

}  // namespace sinew::raster
