// Part of the kernels: trilinear filtering of textures, in 8-bit fixed point as graphics cards do.

/// Fragments are shaded in runs of this many vectors, stage by stage, so that the processor has
/// many independent texels on their way from memory.
constexpr int kRunVectors = 8;

/// Where eight fragments fall on a texture.
struct Lookup {
  /// From 0 to 1 across a face.
  Floats s;
  Floats t;
  Ints face;
  /// In 256ths of a level.
  Ints level;
};

/// A linear function of the picture: its slopes in x and y, and its value at the fragment.
using Local = Points;

/// The lookup at `s / q` and `t / q`. `pixel` is a pixel's side in the units of their slopes.
SINEW_LANES Lookup flat_lookup(const Texture& texture, const Local& s, const Local& t,
                               const Local& q, float pixel) {
  const Floats inverse = 1 / q.z;
  const Floats at_s = s.z * inverse;
  const Floats at_t = t.z * inverse;
  const Floats scale_s = inverse * (pixel * static_cast<float>(texture.image.width));
  const Floats scale_t = inverse * (pixel * static_cast<float>(texture.image.height));
  const Floats s_x = (s.x - (at_s * q.x)) * scale_s;
  const Floats s_y = (s.y - (at_s * q.y)) * scale_s;
  const Floats t_x = (t.x - (at_t * q.x)) * scale_t;
  const Floats t_y = (t.y - (at_t * q.y)) * scale_t;
  // A float's bits are a piecewise linear logarithm.
  const Floats stride_squared = max((s_x * s_x) + (t_x * t_x), (s_y * s_y) + (t_y * t_y));
  const Ints level = (Ints(abs(stride_squared)) - 0x3F800000) >> 16;
  return {.s = at_s,
          .t = at_t,
          .face = Ints{},
          .level = min(max(level, Ints{}), splat(256 * texture.last_level))};
}

SINEW_LANES Lookup repeating_lookup(const Texture& texture, const Local& s, const Local& t,
                                    const Local& q, float pixel) {
  Lookup lookup = flat_lookup(texture, s, t, q, pixel);
  lookup.s = clamp(lookup.s, -1e6F, 1e6F);
  lookup.t = clamp(lookup.t, -1e6F, 1e6F);
  lookup.s -= to_floats(floor_to_ints(lookup.s));
  lookup.t -= to_floats(floor_to_ints(lookup.t));
  return lookup;
}

SINEW_LANES Local choose(Ints condition, const Local& a, const Local& b) {
  return {condition ? a.x : b.x, condition ? a.y : b.y, condition ? a.z : b.z};
}

/// The faces are +x, -x, +y, -y, +z and -z, turned as OpenGL defines.
SINEW_LANES Lookup cube_lookup(const Texture& texture, const Local& x, const Local& y,
                               const Local& z, float pixel) {
  const Ints is_z = abs(z.z) >= max(abs(x.z), abs(y.z));
  const Ints is_x = ~is_z & (abs(x.z) > abs(y.z));
  const Ints is_y = ~(is_x | is_z);
  const Local major = choose(is_z, z, choose(is_x, x, y));
  const Floats side = major.z < 0 ? splat(-1.0F) : splat(1.0F);
  const Local s = times(is_x ? -side : (is_y ? splat(1.0F) : side), choose(is_x, z, x));
  const Local t = times(is_y ? side : splat(-1.0F), choose(is_y, z, y));
  Lookup lookup = flat_lookup(texture, s, t, times(2 * side, major), pixel);
  lookup.s = clamp(lookup.s + 0.5F, 0, 1);
  lookup.t = clamp(lookup.t + 0.5F, 0, 1);
  if (texture.image.faces > 1) lookup.face = ((is_z & 4) | (is_y & 2)) - (major.z < 0);
  return lookup;
}

/// RGBA with a byte of room above each channel: red and blue, then green and alpha.
struct Spread {
  Shorts even;
  Shorts odd;
};

SINEW_LANES Spread spread(Words texels) { return {Shorts(texels) & 0xFF, Shorts(texels) >> 8}; }

/// `weight` is `b`'s, in 256ths.
SINEW_LANES Spread mix(const Spread& a, const Spread& b, Ints weight) {
  const auto share = Shorts(weight | (weight << 16));
  const Shorts rest = 256 - share;
  return {((a.even * rest) + (b.even * share) + 128) >> 8,
          ((a.odd * rest) + (b.odd * share) + 128) >> 8};
}

/// The four texels around each of eight lookups, in one level.
struct Taps {
  Ints level;
  /// First their offsets in bytes, then their values.
  std::array<std::array<std::uint32_t, kLanes>, 4> texels;
  Ints across;
  Ints up;

  SINEW_LANES void locate(const Texture& texture, const Lookup& lookup, int coarser, bool repeats) {
    level = min((lookup.level >> 8) + coarser, splat(texture.last_level));
    const Ints width = max(splat(texture.image.width) >> level, splat(1));
    const Ints height = max(splat(texture.image.height) >> level, splat(1));
    const Ints step = level == 0 ? splat(texture.image.channels) : splat(4);
    const std::array<Ints, 2> x = neighbours(lookup.s, width, repeats, across);
    const std::array<Ints, 2> y = neighbours(lookup.t, height, repeats, up);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      store(texels[i].data(),
            ((y[i / 2] + (lookup.face * height)) * (width * step)) + (x[i % 2] * step));
    }
  }

  SINEW_LANES void fetch(const Texture& texture) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      const std::uint8_t* base = texture.levels[level[lane]];
#pragma GCC unroll 4
      for (auto& corner : texels) std::memcpy(&corner[lane], base + corner[lane], 4);
    }
  }

  [[nodiscard]] SINEW_LANES Spread filter() const {
    return mix(mix(texel(0), texel(1), across), mix(texel(2), texel(3), across), up);
  }

 private:
  [[nodiscard]] SINEW_LANES Spread texel(int i) const {
    return spread(load<Words>(texels[i].data()));
  }

  SINEW_LANES static std::array<Ints, 2> neighbours(Floats at, Ints size, bool repeats,
                                                    Ints& weight) {
    const Ints place = round_to_ints(at * to_floats(size * 256)) - 128;
    weight = place & 255;
    const Ints first = place >> 8;
    const Ints last = size - 1;
    if (!repeats) return {max(first, Ints{}), min(first + 1, last)};
    return {first < 0 ? last : first, (first + 1) & (first < last)};
  }
};

inline void filter_texture(const Texture& texture, bool repeats, std::span<const Lookup> lookups,
                           std::span<Spread, kRunVectors> colours) {
  Ints between{};
  for (const Lookup& lookup : lookups) between |= lookup.level & 255;
  const int levels = sign_bits(between != 0) != 0 ? 2 : 1;
  std::array<Taps, kRunVectors> taps;
  for (int coarser = 0; coarser < levels; ++coarser) {
    for (std::size_t i = 0; i < lookups.size(); ++i) {
      taps[i].locate(texture, lookups[i], coarser, repeats);
    }
    for (std::size_t i = 0; i < lookups.size(); ++i) taps[i].fetch(texture);
    for (std::size_t i = 0; i < lookups.size(); ++i) {
      colours[i] = coarser == 0 ? taps[i].filter()
                                : mix(colours[i], taps[i].filter(), lookups[i].level & 255);
    }
  }
}
