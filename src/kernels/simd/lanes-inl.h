// Part of loops.cpp: the vector type, walking along a row, and the exponential.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr std::int64_t kLanes = hn::MaxLanes(kFloats);
using Vector = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float sum_of(Vector values) { return hn::ReduceSum(kFloats, values); }

/// One vector's worth of a row.
struct WholeLanes {
  std::int64_t offset;

  HWY_INLINE Vector load(const float* row) const { return hn::LoadU(kFloats, row + offset); }
  HWY_INLINE void store(Vector values, float* row) const {
    hn::StoreU(values, kFloats, row + offset);
  }
  HWY_INLINE static Vector keep(Vector values) { return values; }
};

/// The end of a row. The lanes past it load as zero, and `keep` makes them zero again.
struct LastLanes {
  std::int64_t offset;
  std::size_t count;

  HWY_INLINE Vector load(const float* row) const { return hn::LoadN(kFloats, row + offset, count); }
  HWY_INLINE void store(Vector values, float* row) const {
    hn::StoreN(values, kFloats, row + offset, count);
  }
  [[nodiscard]] HWY_INLINE Vector keep(Vector values) const {
    return hn::IfThenElseZero(hn::FirstN(kFloats, count), values);
  }
};

/// Calls `visit` with the lanes that cover a row of `count` values.
template <class Visit>
HWY_INLINE void along(std::int64_t count, const Visit& visit) {
  std::int64_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) visit(WholeLanes{offset});
  if (offset < count) visit(LastLanes{offset, static_cast<std::size_t>(count - offset)});
}

/// 2 to the power x <= 0, within 2e-7 of it. NaN stays NaN. Results below 2^-64 become zero, as
/// their products would be subnormal, and those are slow on many CPUs.
HWY_INLINE Vector exp2_of_negative(Vector x) {
  // Adding 1.5 * 2^23 rounds to an integer and leaves it, with the exponent's bias, in the low
  // bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector rounded = x + rounder;
  const Vector fraction = x - (rounded - rounder);
  const hn::RebindToUnsigned<hn::ScalableTag<float>> bits;
  const Vector power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(bits, rounded)));
  // Fitted for the least relative error on [-1/2, 1/2], so not quite the Taylor series.
  Vector series = hn::MulAdd(splat(0.0013264724F), fraction, splat(0.009671519F));
  series = hn::MulAdd(series, fraction, splat(0.05550734F));
  series = hn::MulAdd(series, fraction, splat(0.24022242F));
  series = hn::MulAdd(series, fraction, splat(0.693147F));  // NOLINT(*-std-numbers)
  series = hn::MulAdd(series, fraction, splat(1));
  return hn::IfThenZeroElse(x < splat(-64), series * power);
}

}  // namespace
}  // namespace sinew::kernels::simd::HWY_NAMESPACE
