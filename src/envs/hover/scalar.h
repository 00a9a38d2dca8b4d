#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <utility>

#include "envs/hover/task.h"

/// The task for one drone. What precedes task-inl.h here is what it needs of any kind of lanes,
/// beside arithmetic, comparisons, the logic of masks and the `^` of words.
namespace sinew::hover::scalar {

using Real = float;
using Mask = bool;
using Word = std::uint32_t;

using std::abs;
using std::atan2;
using std::exp;
using std::log;
using std::sqrt;

inline std::array<Real, 2> sine_and_cosine(Real angle) {
  return {std::sin(angle), std::cos(angle)};
}
inline Real clipped(Real value) { return std::clamp(value, -1.0F, 1.0F); }
inline Mask is_finite(Real value) { return std::isfinite(value); }

template <class Value>
Value select(Mask mask, Value yes, Value no) {
  return mask ? yes : no;
}
inline Real one_where(Mask mask) { return mask ? 1 : 0; }
/// False only if no lane is set. It saves work, and must change no result.
inline bool may_be_any(Mask mask) { return mask; }

// Modulo 2^32.
inline Word plus(Word word, std::uint32_t addend) { return word + addend; }
inline Word times(Word word, std::uint32_t factor) { return word * factor; }
inline Word shifted(Word word, int bits) { return word >> bits; }
inline Real to_real(Word word) { return static_cast<Real>(word); }

#include "envs/hover/task-inl.h"

/// Drone `number` of a run, at the start of its first episode.
Drone first_drone(const Settings& settings, std::uint64_t seed, std::int64_t number);

}  // namespace sinew::hover::scalar
