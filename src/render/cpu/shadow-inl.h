// Part of the kernels: a shadow map, computed only at the texels that some fragment reads.

inline void project(const Grid& grid, const View& view, const ShadowMap& map,
                    std::span<const Fragment> fragments, const float* depths, MapPoints& points) {
  const Affine to_world = view.to_screen.inverse();
  const FloatRows to_map = (map.to_map * to_world).floats();
  const FloatRow to_depth = (map.depth * to_world).floats();
  const auto size = static_cast<float>(map.size);
  const std::size_t before = points.depth.size();
  const auto resize = [&](std::size_t count) {
    points.x.resize(count);
    points.y.resize(count);
    points.depth.resize(count);
  };
  resize(before + fragments.size() + kLanes);
  for (std::size_t first = 0; first < fragments.size(); first += kLanes) {
    Words places{};
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) {
      places[lane] = fragments[std::min(first + lane, fragments.size() - 1)].place;
    }
    const auto [x, y] = fragment_middles(places, grid.multisampled);
    const Floats w = 1 / load<Floats>(depths + first);
    const Points seen{x * w, y * w, w};
    const Points mapped = evaluate(to_map, seen);
    const Floats inverse = 1 / mapped.z;
    const Floats half = inverse * (size / 2);
    store(&points.x[before + first],
          floor_to_ints(clamp((mapped.x * half) + (size / 2), 0, size - 1)));
    store(&points.y[before + first],
          floor_to_ints(clamp((mapped.y * half) + (size / 2), 0, size - 1)));
    store(&points.depth[before + first], clamp(evaluate(to_depth, seen) * inverse, -1, 1));
  }
  resize(before + fragments.size());
}

/// Eight triangles as a light sees them.
struct Casters {
  /// Of bins.
  Ints left;
  Ints bottom;
  Ints right;
  Ints top;
  Floats origin_x;
  Floats origin_y;
  /// Negative outside.
  std::array<Points, 3> edges;
  Points depth;

  /// Returns a bit for each that lies over some bin.
  SINEW_LANES unsigned set_up(const Packet& packet, const FloatRows& to_texels,
                              const FloatRow& to_depth, const Receivers& receivers) {
    std::array<Points, 3> seen;
    std::array<Floats, 3> depths;
    Points low{splat(kInfinity), splat(kInfinity), splat(kInfinity)};
    Points high = times(splat(-1.0F), low);
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      const Points corner = load_points(packet.corners[i]);
      seen[i] = evaluate(to_texels, corner);
      depths[i] = evaluate(to_depth, corner);
      const Points at{seen[i].x / seen[i].z, seen[i].y / seen[i].z, seen[i].z};
      low = {min(low.x, at.x), min(low.y, at.y), min(low.z, at.z)};
      high = {max(high.x, at.x), max(high.y, at.y), max(high.z, at.z)};
    }
    // One that reaches behind the light may cover any texel.
    const Ints bounded = low.z > 0;
    const Rect& texels = receivers.texels;
    left = max(texel_of(low.x + 0.499F, bounded, -1), splat(texels.left));
    bottom = max(texel_of(low.y + 0.499F, bounded, -1), splat(texels.bottom));
    right = min(texel_of(high.x - 0.499F, bounded, 1), splat(texels.right));
    top = min(texel_of(high.y - 0.499F, bounded, 1), splat(texels.top));
    const unsigned wanted = sign_bits((high.z > 0) & (left <= right) & (bottom <= top));
    if (wanted == 0) return 0;

    origin_x = to_floats(left);
    origin_y = to_floats(bottom);
    edges = corner_weights(seen, origin_x, origin_y);
    const Floats base = bounded ? depths[0] / seen[0].z : Floats{};
    depth = {Floats{}, Floats{}, base};
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i)
      depth = plus(depth, times(depths[i] - (base * seen[i].z), edges[i]));
    // MuJoCo pushes casters back, by their slope and by four steps of a 24-bit depth.
    depth.z -= (1.5F * max(abs(depth.x), abs(depth.y))) + (4.0F / (1 << 24));
    left = (left - texels.left) >> receivers.column_shift;
    right = (right - texels.left) >> receivers.column_shift;
    bottom = (bottom - texels.bottom) >> receivers.row_shift;
    top = (top - texels.bottom) >> receivers.row_shift;
    return wanted;
  }

  SINEW_LANES void cast(int lane, float nearest, Receivers& receivers) const {
    const std::array<Points, 4> planes{one(edges[0], lane), one(edges[1], lane),
                                       one(edges[2], lane), one(depth, lane)};
    const Floats from_x = splat(origin_x[lane]);
    const Floats from_y = splat(origin_y[lane]);
    const float* xs = receivers.x.data();
    const float* ys = receivers.y.data();
    float* depths = receivers.depth.data();
    for (int row = bottom[lane]; row <= top[lane]; ++row) {
      const std::uint32_t* starts = &receivers.starts[std::size_t{1} * row * receivers.columns];
      const std::uint32_t end = starts[right[lane] + 1];
      // Testing a neighbouring bin's points does no harm.
      for (std::uint32_t i = starts[left[lane]] & ~(kLanes - 1U); i < end; i += kLanes) {
        const Floats x = load<Floats>(xs + i) - from_x;
        const Floats y = load<Floats>(ys + i) - from_y;
        const Floats inside =
            min(value(planes[0], x, y), min(value(planes[1], x, y), value(planes[2], x, y)));
        const Floats caster = value(planes[3], x, y);
        const auto stored = load<Floats>(depths + i);
        const Ints hidden = (inside >= 0) & (caster > stored) & (caster <= nearest);
        overwrite(depths + i, hidden ? splat(kInfinity) : stored);
      }
    }
  }

 private:
  SINEW_LANES static Ints texel_of(Floats at, Ints bounded, float side) {
    return floor_to_ints(bounded ? clamp(at, -1e6F, 1e6F) : splat(side * 1e6F));
  }
  SINEW_LANES static Points one(const Points& all, int lane) {
    return {splat(all.x[lane]), splat(all.y[lane]), splat(all.z[lane])};
  }
  SINEW_LANES static Floats value(const Points& plane, Floats x, Floats y) {
    return (plane.x * x) + (plane.y * y) + plane.z;
  }
};

inline void cast_shadow(Receivers& receivers, const ShadowMap& map, const Item& item,
                        const Mesh& mesh) {
  // MuJoCo draws its map inside a border of one texel, and reads it as if it had none.
  const auto [x, y, w] = map.to_map * item.to_world;
  const double middle = map.size / 2.0;
  const FloatRows to_texels =
      Affine{((middle - 1) * x) + (middle * w), ((middle - 1) * y) + (middle * w), w}.floats();
  const FloatRow to_depth = (map.depth * item.to_world).floats();
  Casters casters;
  for (const Packet& packet : mesh.packets) {
    for (unsigned lanes = casters.set_up(packet, to_texels, to_depth, receivers); lanes != 0;
         lanes &= lanes - 1) {
      casters.cast(std::countr_zero(lanes), map.nearest, receivers);
    }
  }
}
