// The task in vector registers. Highway includes this file once per instruction set.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numbers>
#include <utility>
#include <vector>

#include "envs/hover/fleet.h"
#include "envs/hover/task.h"

// On Arm that leaves the plain NEON that every CPU has. HWY_NEON adds only cryptography, and
// structs of its vectors do not compile: their implicit constructors lack the target's attributes.
#define HWY_DISABLED_TARGETS                                                                    \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | \
   HWY_NEON_BF16 | HWY_ALL_SVE | HWY_RVV)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "envs/hover/simd.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace sinew::hover::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kReals;
constexpr hn::ScalableTag<std::uint32_t> kWords;
constexpr std::int64_t kLanes = hn::MaxLanes(kReals);

using Real = hn::Vec<hn::ScalableTag<float>>;
using Mask = hn::Mask<hn::ScalableTag<float>>;
using Word = hn::Vec<hn::ScalableTag<std::uint32_t>>;

HWY_INLINE Real splat(float value) { return hn::Set(kReals, value); }
HWY_INLINE Real operator+(Real a, float b) { return a + splat(b); }
HWY_INLINE Real operator+(float a, Real b) { return splat(a) + b; }
HWY_INLINE Real operator-(Real a, float b) { return a - splat(b); }
HWY_INLINE Real operator-(float a, Real b) { return splat(a) - b; }
HWY_INLINE Real operator*(Real a, float b) { return a * splat(b); }
HWY_INLINE Real operator*(float a, Real b) { return splat(a) * b; }
HWY_INLINE Real operator/(float a, Real b) { return splat(a) / b; }
HWY_INLINE Mask operator<(Real a, float b) { return a < splat(b); }
HWY_INLINE Mask operator>(Real a, float b) { return a > splat(b); }
HWY_INLINE Mask operator&&(Mask a, Mask b) { return hn::And(a, b); }
HWY_INLINE Mask operator||(Mask a, Mask b) { return hn::Or(a, b); }
HWY_INLINE Mask operator!(Mask a) { return hn::Not(a); }

HWY_INLINE Real abs(Real value) { return hn::Abs(value); }
HWY_INLINE Real atan2(Real y, Real x) { return hn::Atan2(kReals, y, x); }
HWY_INLINE Real exp(Real value) { return hn::Exp(kReals, value); }
HWY_INLINE Real log(Real value) { return hn::Log(kReals, value); }
HWY_INLINE Real sqrt(Real value) { return hn::Sqrt(value); }
HWY_INLINE Real clipped(Real value) { return hn::Clamp(value, splat(-1), splat(1)); }
HWY_INLINE Mask is_finite(Real value) { return hn::IsFinite(value); }

HWY_INLINE std::array<Real, 2> sine_and_cosine(Real angle) {
  std::array<Real, 2> both;
  hn::SinCos(kReals, angle, both[0], both[1]);
  return both;
}

HWY_INLINE Real select(Mask mask, Real yes, Real no) { return hn::IfThenElse(mask, yes, no); }
HWY_INLINE Real select(Mask mask, float yes, Real no) { return select(mask, splat(yes), no); }
HWY_INLINE Word select(Mask mask, Word yes, Word no) {
  return hn::IfThenElse(hn::RebindMask(kWords, mask), yes, no);
}
HWY_INLINE Real one_where(Mask mask) { return hn::IfThenElseZero(mask, splat(1)); }
HWY_INLINE bool may_be_any(Mask mask) { return !hn::AllFalse(kReals, mask); }

HWY_INLINE Word plus(Word word, std::uint32_t addend) { return word + hn::Set(kWords, addend); }
HWY_INLINE Word times(Word word, std::uint32_t factor) { return word * hn::Set(kWords, factor); }
HWY_INLINE Word shifted(Word word, int bits) { return hn::ShiftRightSame(word, bits); }
HWY_INLINE Real to_real(Word word) {
  return hn::ConvertTo(kReals, hn::BitCast(hn::ScalableTag<std::int32_t>(), word));
}

#include "envs/hover/task-inl.h"

HWY_INLINE void store_lanes(Real values, float* lanes) { hn::StoreU(values, kReals, lanes); }

HWY_INLINE Action load_rows(const float* rows) {
  Action action;
  hn::LoadInterleaved4(kReals, rows, action[0], action[1], action[2], action[3]);
  return action;
}

/// Four columns at a time, and then the one that is left.
HWY_INLINE void store_rows(const Observation& values, float* rows) {
  static_assert(kObservationSize % 4 == 1);
  std::array<float, 4 * kLanes> buffer;
  for (int i = 0; i + 4 <= kObservationSize; i += 4) {
    hn::StoreInterleaved4(values[i], values[i + 1], values[i + 2], values[i + 3], kReals,
                          buffer.data());
    for (std::int64_t lane = 0; lane < kLanes; ++lane) {
      std::memcpy(rows + lane * kObservationSize + i, &buffer[4 * lane], 4 * sizeof(float));
    }
  }
  store_lanes(values.back(), buffer.data());
  for (std::int64_t lane = 0; lane < kLanes; ++lane) {
    rows[(lane + 1) * kObservationSize - 1] = buffer[lane];
  }
}

#include "envs/hover/fleet-inl.h"

}  // namespace

std::unique_ptr<Fleet> make_target_fleet(const Settings& settings, std::int64_t count) {
  return std::make_unique<LaneFleet>(settings, count);
}

}  // namespace sinew::hover::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sinew::hover {

HWY_EXPORT(make_target_fleet);

std::unique_ptr<Fleet> make_vector_fleet(const Settings& settings, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(make_target_fleet)(settings, count);
}

}  // namespace sinew::hover
#endif
