#pragma once

/// Highway's targets that no loop is compiled for. Those of x86 would add compile time and no
/// speed. Vectors of unknown size cannot be held in arrays. On Arm that leaves the plain NEON that
/// every CPU has: structs of the other two's vectors do not compile, since their implicit
/// constructors lack the target's attributes.
#define SINEW_UNUSED_TARGETS                                                                      \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | HWY_NEON_BF16 | \
   HWY_ALL_SVE | HWY_RVV)
