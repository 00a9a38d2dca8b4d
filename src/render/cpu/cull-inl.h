// Part of the kernels: which clusters of triangles could show.

SINEW_LANES int tile_at(const Surface& surface, int x, int y) {
  return ((y >> 3) * surface.columns) + (x >> 3);
}
SINEW_LANES int sample_at(int x, int y) { return ((y & 7) * kTileRowSamples) + ((x & 7) * 4); }

/// Whether any sample of `cells` in the open tile at (`x`, `y`) is no nearer than `depth`.
SINEW_LANES bool has_room(const Tile& tile, int x, int y, const Rect& cells, float depth) {
  const int first = sample_at(std::max(cells.left, x) & ~1, 0);
  const int last = sample_at(std::min(cells.right, x + kTileSide - 1) & ~1, 0);
  // Two cells to a vector. Reading some twice is cheaper than a loop of varying length.
  const int second = std::min(first + kLanes, last);
  const int third = std::max(last - kLanes, first);
  Floats farthest = splat(kInfinity);
  for (int row = std::max(cells.bottom, y); row <= std::min(cells.top, y + kTileSide - 1); ++row) {
    const float* depths = &tile.depth[sample_at(0, row)];
    farthest = min(farthest, min(min(load<Floats>(depths + first), load<Floats>(depths + second)),
                                 min(load<Floats>(depths + third), load<Floats>(depths + last))));
  }
  return sign_bits(farthest <= depth) != 0;
}

inline bool may_show_in(const Surface& surface, const Rect& cells, float depth) {
  for (int y = cells.bottom & -kTileSide; y <= cells.top; y += kTileSide) {
    for (int x = cells.left & -kTileSide; x <= cells.right; x += kTileSide) {
      const int tile = tile_at(surface, x, y);
      if (surface.states[tile] == TileState::kSkipped) continue;
      if (surface.states[tile] == TileState::kBlank) return true;
      if (surface.floors[tile] > depth) continue;
      if (has_room(surface.tiles[tile], x, y, cells, depth)) return true;
    }
  }
  return false;
}

inline bool may_show(const Surface& surface, const Footprint& footprint) {
  return !footprint.cells.empty() && may_show_in(surface, footprint.cells, footprint.depth);
}

SINEW_LANES void open_tile(Surface& surface, int tile) {
  if (surface.states[tile] != TileState::kBlank) return;
  surface.states[tile] = TileState::kOpen;
  surface.floors[tile] = surface.far_depth;
  const Floats far = splat(surface.far_depth);
  Tile& samples = surface.tiles[tile];
  for (int i = 0; i < kTileSamples; i += kLanes) {
    store(&samples.depth[i], far);
    store(&samples.value[i], Words{});
  }
}

/// Where eight clusters lie in the picture.
struct ClusterCells {
  /// A bit for each that is in view and has a face towards the eye.
  unsigned candidates;
  Ints left;
  Ints bottom;
  Ints right;
  Ints top;
  Floats depth;
};

class ClusterCuller {
 public:
  ClusterCuller(const Placed& placed, const Rect& window)
      : eye_(placed.item.to_world.inverse()(placed.view.eye).floats()),
        facing_(placed.item.inside_out ? -1 : 1),
        near_(placed.view.near),
        window_(window) {
    const Affine to_screen = placed.view.to_screen * placed.item.to_world;
    const auto& [x, y, w] = to_screen;
    to_screen_ = to_screen.floats();
    const Row shown = placed.view.mirror_plane.value_or(Row{{}, 1}) * placed.item.to_world;
    planes_ = {(x + (-window.left * w)).floats(),   ((-1 * x) + ((window.right + 1) * w)).floats(),
               (y + (-window.bottom * w)).floats(), ((-1 * y) + ((window.top + 1) * w)).floats(),
               (w + Row{{}, -near_}).floats(),      shown.floats()};
  }

  [[nodiscard]] ClusterCells locate(const ClusterBounds& bounds) const {
    const Points centre = load_points(bounds.centre);
    const Points half = load_points(bounds.half);
    const auto radius = load<Floats>(bounds.radius.data());
    const Points away = minus(centre, splat(eye_));
    Ints shows = facing_ * dot(away, load_points(bounds.axis)) <
                 (load<Floats>(bounds.sine.data()) * square_root(dot(away, away))) + radius;
    for (const FloatRow& plane : planes_) {
      const Floats reach = (std::abs(plane[0]) * half.x) + (std::abs(plane[1]) * half.y) +
                           (std::abs(plane[2]) * half.z);
      shows &= evaluate(plane, centre) + (1.001F * reach) >= 0;
    }
    if (sign_bits(shows) == 0) return {0, Ints{}, Ints{}, Ints{}, Ints{}, Floats{}};

    const Points seen = evaluate(to_screen_, centre);
    const Points ahead = slope_of(to_screen_[2]);
    const Floats nearest = seen.z - reach_along(ahead, half, radius);
    const Ints bounded = nearest > near_;
    const Floats depth = 1.001F / max(nearest, splat(near_));
    // Samples keep an eighth of a cell from its sides, which more than covers rounding.
    const Floats x = seen.x / seen.z;
    const Floats y = seen.y / seen.z;
    const Floats wide =
        (reach_along(minus(slope_of(to_screen_[0]), times(x, ahead)), half, radius) * depth) -
        0.06F;
    const Floats tall =
        (reach_along(minus(slope_of(to_screen_[1]), times(y, ahead)), half, radius) * depth) -
        0.06F;
    ClusterCells cells{.left = max(cell_of(x - wide, bounded, -1), splat(window_.left)),
                       .bottom = max(cell_of(y - tall, bounded, -1), splat(window_.bottom)),
                       .right = min(cell_of(x + wide, bounded, 1), splat(window_.right)),
                       .top = min(cell_of(y + tall, bounded, 1), splat(window_.top)),
                       .depth = depth};
    cells.candidates = sign_bits(shows & (cells.left <= cells.right) & (cells.bottom <= cells.top));
    return cells;
  }

 private:
  SINEW_LANES static Points slope_of(const FloatRow& row) {
    return {splat(row[0]), splat(row[1]), splat(row[2])};
  }

  /// The most that a function of this slope changes from a cluster's centre, by box or by ball.
  SINEW_LANES static Floats reach_along(const Points& slope, const Points& half, Floats radius) {
    return min(dot({abs(slope.x), abs(slope.y), abs(slope.z)}, half),
               square_root(dot(slope, slope)) * radius);
  }

  /// A cluster that crosses the near plane may reach any distance towards `side`.
  SINEW_LANES static Ints cell_of(Floats at, Ints bounded, float side) {
    return floor_to_ints(bounded ? clamp(at, -kGuardBand, kGuardBand) : splat(side * kGuardBand));
  }

  std::array<float, 3> eye_;
  float facing_;
  float near_;
  Rect window_;
  FloatRows to_screen_;
  std::array<FloatRow, 6> planes_;
};
