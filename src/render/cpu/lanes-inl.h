// Part of the kernels: arithmetic on eight lanes, on top of the including file's primitives.

#define SINEW_LANES [[gnu::always_inline]] inline

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Ints kLaneIndex{0, 1, 2, 3, 4, 5, 6, 7};

SINEW_LANES Floats splat(float value) {
  return Floats{value, value, value, value, value, value, value, value};
}
SINEW_LANES Ints splat(std::int32_t value) { return Ints{} + value; }

template <class Vector>
SINEW_LANES Vector load(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}
template <class Vector>
SINEW_LANES void store(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof(vector));
}

/// Both give `b` if `a` is NaN.
template <class Vector>
SINEW_LANES Vector min(Vector a, Vector b) {
  return a < b ? a : b;
}
template <class Vector>
SINEW_LANES Vector max(Vector a, Vector b) {
  return a > b ? a : b;
}
/// NaN becomes `low`.
SINEW_LANES Floats clamp(Floats x, float low, float high) {
  return min(max(x, splat(low)), splat(high));
}
SINEW_LANES Floats abs(Floats x) { return Floats(Ints(x) & 0x7FFFFFFF); }
SINEW_LANES Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
/// Of values within the range of Ints.
SINEW_LANES Ints floor_to_ints(Floats x) {
  const Ints whole = __builtin_convertvector(x, Ints);
  return whole + (to_floats(whole) > x);
}

/// Of `base` in [0, 1], to about three digits.
SINEW_LANES Floats power(Floats base, float exponent) {
  const Ints bits = Ints(max(base, splat(1e-30F)));
  const Ints octave = (bits - 0x3F3504F3) >> 23;
  const auto rest = Floats(bits - Ints(Words(octave) << 23));  // within a factor of sqrt(2) of 1
  const Floats ratio = (rest - 1) / (rest + 1);
  const Floats logarithm = to_floats(octave) + (ratio * (2.88539F + (0.9751F * ratio * ratio)));
  const Floats scaled = clamp(logarithm * exponent, -40, 1);
  const Ints whole = round_to_ints(scaled);
  const Floats part = scaled - to_floats(whole);
  constexpr float kSlope = std::numbers::ln2_v<float>;
  const Floats mantissa = 1 + (part * (kSlope + (part * (0.24221F + (part * 0.0558F)))));
  return Floats(Words(mantissa) + (Words(whole) << 23));
}

struct Points {
  Floats x;
  Floats y;
  Floats z;
};

SINEW_LANES Points splat(const std::array<float, 3>& p) {
  return {splat(p[0]), splat(p[1]), splat(p[2])};
}
SINEW_LANES Points load_points(const std::array<LaneArray, 3>& p) {
  return {load<Floats>(p[0].data()), load<Floats>(p[1].data()), load<Floats>(p[2].data())};
}
SINEW_LANES Points plus(const Points& a, const Points& b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z};
}
SINEW_LANES Points minus(const Points& a, const Points& b) {
  return {a.x - b.x, a.y - b.y, a.z - b.z};
}
SINEW_LANES Points times(Floats k, const Points& a) { return {k * a.x, k * a.y, k * a.z}; }
SINEW_LANES Floats dot(const Points& a, const Points& b) {
  return (a.x * b.x) + (a.y * b.y) + (a.z * b.z);
}
SINEW_LANES Points cross(const Points& a, const Points& b) {
  return {(a.y * b.z) - (a.z * b.y), (a.z * b.x) - (a.x * b.z), (a.x * b.y) - (a.y * b.x)};
}
SINEW_LANES Floats inverse_length(const Points& a) { return 1 / square_root(dot(a, a) + 1e-30F); }
SINEW_LANES Points unit(const Points& a) { return times(inverse_length(a), a); }

using FloatRows = std::array<FloatRow, 3>;

SINEW_LANES Floats evaluate(const FloatRow& row, const Points& p) {
  return ((row[0] * p.x) + (row[1] * p.y)) + ((row[2] * p.z) + row[3]);
}
SINEW_LANES Points evaluate(const FloatRows& rows, const Points& p) {
  return {evaluate(rows[0], p), evaluate(rows[1], p), evaluate(rows[2], p)};
}

/// Transposes each half of the four vectors.
SINEW_LANES std::array<Floats, 4> transpose_halves(Floats a, Floats b, Floats c, Floats d) {
  const Floats ab0 = __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
  const Floats ab1 = __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
  const Floats cd0 = __builtin_shufflevector(c, d, 0, 8, 1, 9, 4, 12, 5, 13);
  const Floats cd1 = __builtin_shufflevector(c, d, 2, 10, 3, 11, 6, 14, 7, 15);
  return {__builtin_shufflevector(ab0, cd0, 0, 1, 8, 9, 4, 5, 12, 13),
          __builtin_shufflevector(ab0, cd0, 2, 3, 10, 11, 6, 7, 14, 15),
          __builtin_shufflevector(ab1, cd1, 0, 1, 8, 9, 4, 5, 12, 13),
          __builtin_shufflevector(ab1, cd1, 2, 3, 10, 11, 6, 7, 14, 15)};
}

/// One record of floats for each lane.
using Records = std::array<const float*, kLanes>;

SINEW_LANES Floats load_halves(const float* low, const float* high) {
  return __builtin_shufflevector(load<FourFloats>(low), load<FourFloats>(high), 0, 1, 2, 3, 4, 5, 6,
                                 7);
}

/// Four fields, from `first` on.
SINEW_LANES std::array<Floats, 4> load_fields(const Records& records, int first) {
  return transpose_halves(load_halves(records[0] + first, records[4] + first),
                          load_halves(records[1] + first, records[5] + first),
                          load_halves(records[2] + first, records[6] + first),
                          load_halves(records[3] + first, records[7] + first));
}

/// The four samples of each cell in a row of a tile.
SINEW_LANES std::array<Words, 4> load_samples(const std::uint32_t* row) {
  const auto* at = reinterpret_cast<const float*>(row);
  const std::array<Floats, 4> samples =
      load_fields({at, at + 4, at + 8, at + 12, at + 16, at + 20, at + 24, at + 28}, 0);
  return {Words(samples[0]), Words(samples[1]), Words(samples[2]), Words(samples[3])};
}

/// For a triangle whose corners are (x w, y w, w): three linear functions of (x, y), as (slope in
/// x, slope in y, value at `origin`). They are the corners' weights over w. This holds even where a
/// corner lies behind the eye.
SINEW_LANES std::array<Points, 3> corner_weights(std::array<Points, 3> corners, Floats origin_x,
                                                 Floats origin_y) {
  for (Points& corner : corners) {
    corner.x -= origin_x * corner.z;
    corner.y -= origin_y * corner.z;
  }
  const Points first = cross(corners[1], corners[2]);
  const Floats scale = 1 / dot(first, corners[0]);
  return {times(scale, first), times(scale, cross(corners[2], corners[0])),
          times(scale, cross(corners[0], corners[1]))};
}

/// The middle of each fragment's pixel, in cells.
SINEW_LANES std::array<Floats, 2> fragment_middles(Words places, bool multisampled) {
  const Floats x = to_floats(Ints(places & Fragment::kCoordinate));
  const Floats y = to_floats(Ints((places >> Fragment::kRowShift) & Fragment::kCoordinate));
  if (multisampled) return {x + 0.5F, y + 0.5F};
  const Words samples = places >> Fragment::kSamplesShift;
  return {x + ((samples & 0b1010U) != 0 ? splat(0.75F) : splat(0.25F)),
          y + ((samples & 0b1100U) != 0 ? splat(0.75F) : splat(0.25F))};
}
