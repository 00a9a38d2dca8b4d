// Part of the kernels: which samples each triangle covers. Corners are snapped and edges are whole
// numbers, so neighbours leave no gap, and a sample's result does not depend on the window.

/// Triangles up to this many cells a side are set up eight at a time, and larger ones one by one.
constexpr int kSmallSide = 24;

/// The samples of two cells side by side, in eighths of a cell. The first is the usual pattern of
/// 4x multisampling.
constexpr Ints kScatteredX{3, 7, 1, 5, 11, 15, 9, 13};
constexpr Ints kScatteredY{1, 3, 5, 7, 1, 3, 5, 7};
constexpr Ints kSquareX{2, 6, 2, 6, 10, 14, 10, 14};
constexpr Ints kSquareY{2, 2, 6, 6, 2, 2, 6, 6};
constexpr int kEighth = kSubcells / 8;

SINEW_LANES std::uint32_t place_of(int x, int y, unsigned samples) {
  return x | (y << Fragment::kRowShift) | (samples << Fragment::kSamplesShift);
}

/// Keeps the nearest triangle at each sample.
struct KeepNearest {
  static constexpr bool kHides = true;

  SINEW_LANES void operator()(Tile& tile, int sample, int /*x*/, int /*y*/, Ints outside,
                              Floats depth, std::uint32_t triangle) const {
    const auto stored = load<Floats>(&tile.depth[sample]);
    const Ints loses = (outside | (depth < stored)) < 0;
    overwrite(&tile.depth[sample], loses ? stored : depth);
    overwrite(&tile.value[sample],
              loses ? load<Words>(&tile.value[sample]) : Words{} + (tag + triangle));
  }

  std::uint32_t tag;
};

/// Lists what lies before the nearest.
struct ListNearer {
  static constexpr bool kHides = false;

  SINEW_LANES void operator()(Tile& tile, int sample, int x, int y, Ints outside, Floats depth,
                              std::uint32_t triangle) const {
    unsigned wins = ~sign_bits(outside | (depth < load<Floats>(&tile.depth[sample]))) & 0xFFU;
    if (wins == 0 || surface.states[tile_at(surface, x, y)] != TileState::kOpen) return;
    while (wins != 0) {
      const int first = std::countr_zero(wins);
      const unsigned taken = wins & (surface.grid.multisampled ? 0xFU << (first & 4) : 1U << first);
      fragments.push_back({place_of(x + (first / 4), y, taken >> (first & 4)), triangle});
      wins ^= taken;
    }
  }

  const Surface& surface;
  Fragments& fragments;
};

/// Eight small triangles. An edge is negative outside, and is measured from the first cell.
struct SmallTriangles {
  Ints left;
  Ints bottom;
  Ints right;
  Ints top;
  /// Of the edges opposite the second and the third corner.
  std::array<Ints, 2> slope_x;
  std::array<Ints, 2> slope_y;
  std::array<Ints, 2> start;
  /// Of all three edges, which is the same everywhere.
  Ints sum;
  Floats depth;
  std::array<Floats, 2> depth_per_edge;
};

/// An edge of a large triangle, in eighths of a cell.
struct LongEdge {
  LongEdge(const ScreenPoint& from, const ScreenPoint& to)
      : slope_x(from.y - to.y), slope_y(to.x - from.x) {
    const bool owns_ties = slope_x > 0 || (slope_x == 0 && slope_y > 0);
    start = -((std::int64_t{slope_x} * from.x) + (std::int64_t{slope_y} * from.y));
    start = (start - (owns_ties ? 0 : 1)) >> std::countr_zero(unsigned{kEighth});
    rise = 63 * (std::max(slope_x, 0) + std::max(slope_y, 0));
    fall = 63 * (std::min(slope_x, 0) + std::min(slope_y, 0));
  }

  /// At a tile's corner. Far from the edge, only the sign matters.
  [[nodiscard]] int at(int x, int y) const {
    const std::int64_t value =
        start + (8 * ((std::int64_t{slope_x} * x) + (std::int64_t{slope_y} * y)));
    return static_cast<int>(std::clamp<std::int64_t>(value, -(1 << 30), 1 << 30));
  }

  int slope_x;
  int slope_y;
  std::int64_t start;
  /// The most that it changes within a tile.
  int rise;
  int fall;
};

template <class Sink>
class Rasterizer {
 public:
  Rasterizer(Surface& surface, const Placed& placed, const Sink& sink)
      : sample_x_(surface.grid.multisampled ? kScatteredX : kSquareX),
        sample_y_(surface.grid.multisampled ? kScatteredY : kSquareY),
        surface_(surface),
        placed_(placed),
        sink_(sink),
        to_screen_((placed.view.to_screen * placed.item.to_world).floats()),
        shown_((placed.view.mirror_plane.value_or(Row{{}, 1}) * placed.item.to_world).floats()),
        near_(placed.view.near),
        second_(placed.item.inside_out == placed.view.mirror_plane.has_value() ? 1 : 2) {}

  void run() {
    const ClusterCuller culler(placed_, surface_.window);
    for (int first = 0; first < placed_.mesh.clusters; first += kLanes) {
      const ClusterCells found = culler.locate(placed_.mesh.bounds[first / kLanes]);
      const unsigned real = (1U << std::min(kLanes, placed_.mesh.clusters - first)) - 1;
      for (unsigned left = found.candidates & real; left != 0; left &= left - 1) {
        const int lane = std::countr_zero(left);
        const Rect cells{found.left[lane], found.bottom[lane], found.right[lane], found.top[lane]};
        if (may_show_in(surface_, cells, found.depth[lane])) draw_cluster(first + lane);
      }
    }
  }

 private:
  static constexpr int kPackets = kClusterSize / kLanes;

  void draw_cluster(int cluster) {
    std::array<SmallTriangles, kPackets> small;
    std::uint32_t waiting = 0;
    for (int i = 0; i < kPackets; ++i) {
      waiting |= set_up((cluster * kPackets) + i, small[i]) << (i * kLanes);
    }
    for (; waiting != 0; waiting &= waiting - 1) {
      const int index = std::countr_zero(waiting);
      draw_small(small[index / kLanes], index % kLanes, (cluster * kClusterSize) + index);
    }
  }

  /// Draws the packet's large triangles. Returns a bit for each small one that may cover a sample.
  SINEW_LANES unsigned set_up(int packet, SmallTriangles& small) {
    std::array<Ints, 3> x;
    std::array<Ints, 3> y;
    std::array<Floats, 3> depth;
    Ints whole = splat(-1);
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      const Points corner = corner_of(packet, i);
      const Points seen = evaluate(to_screen_, corner);
      depth[i] = 1 / seen.z;
      const Floats across = seen.x * depth[i];
      const Floats up = seen.y * depth[i];
      whole &= (seen.z >= near_) & (abs(across) <= kGuardBand) & (abs(up) <= kGuardBand);
      if (placed_.view.mirror_plane) whole &= evaluate(shown_, corner) >= 0;
      x[i] = round_to_ints(Floats(Ints(across) & whole) * float{kSubcells});
      y[i] = round_to_ints(Floats(Ints(up) & whole) * float{kSubcells});
    }
    if (sign_bits(whole) != 0xFF) draw_clipped(packet, ~sign_bits(whole) & 0xFFU);

    const Ints low_x = min(x[0], min(x[1], x[2]));
    const Ints low_y = min(y[0], min(y[1], y[2]));
    const Ints high_x = max(x[0], max(x[1], x[2]));
    const Ints high_y = max(y[0], max(y[1], y[2]));
    const Rect& window = surface_.window;
    small.left = max((low_x + (kEighth - 1)) >> 8, splat(window.left));
    small.bottom = max((low_y + (kEighth - 1)) >> 8, splat(window.bottom));
    small.right = min((high_x - kEighth) >> 8, splat(window.right));
    small.top = min((high_y - kEighth) >> 8, splat(window.top));
    const Ints in_view = whole & (small.left <= small.right) & (small.bottom <= small.top);
    const Ints is_small = max(high_x - low_x, high_y - low_y) <= kSmallSide * kSubcells;
    for (unsigned large = sign_bits(in_view & ~is_small); large != 0; large &= large - 1) {
      const int i = std::countr_zero(large);
      draw_large({x[0][i], y[0][i], depth[0][i]}, {x[1][i], y[1][i], depth[1][i]},
                 {x[2][i], y[2][i], depth[2][i]}, (packet * kLanes) + i);
    }

    // Many are so small that the box around them holds no sample.
    Ints holds_sample{};
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const int across = sample_x_[i] * kEighth;
      const int up = sample_y_[i] * kEighth;
      holds_sample |= (((high_x - across) & (kSubcells - 1)) <= high_x - low_x) &
                      (((high_y - up) & (kSubcells - 1)) <= high_y - low_y);
    }
    const Ints wanted = in_view & is_small & holds_sample;
    if (sign_bits(wanted) == 0) return 0;
    small.left &= ~1;
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      x[i] = (x[i] - (small.left * kSubcells)) & wanted;
      y[i] = (y[i] - (small.bottom * kSubcells)) & wanted;
    }
    return set_up_edges(x, y, depth, small);
  }

  /// Returns a bit for each triangle that faces the eye.
  SINEW_LANES static unsigned set_up_edges(const std::array<Ints, 3>& x,
                                           const std::array<Ints, 3>& y,
                                           const std::array<Floats, 3>& depth,
                                           SmallTriangles& small) {
    const Ints area = ((x[1] - x[0]) * (y[2] - y[0])) - ((x[2] - x[0]) * (y[1] - y[0]));
    const Floats per_area = 1 / to_floats(area);
    small.sum = area;
    small.depth = depth[0];
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      const int from = (i + 1) % 3;
      const int to = (i + 2) % 3;
      const Ints slope_x = y[from] - y[to];
      const Ints slope_y = x[to] - x[from];
      // A sample on an edge goes to one of its two triangles.
      const Ints bias = (slope_x < 0) | ((slope_x == 0) & (slope_y <= 0));
      small.sum += bias;
      if (i == 0) continue;
      small.slope_x[i - 1] = slope_x * kEighth;
      small.slope_y[i - 1] = slope_y * kEighth;
      small.start[i - 1] = bias - ((slope_x * x[0]) + (slope_y * y[0]));
      small.depth_per_edge[i - 1] = (depth[i] - depth[0]) * per_area;
    }
    return sign_bits(area > 0);
  }

  SINEW_LANES void draw_small(const SmallTriangles& small, int lane, std::uint32_t triangle) {
    const Ints across_1 = splat(small.slope_x[0][lane]);
    const Ints across_2 = splat(small.slope_x[1][lane]);
    const Ints up_1 = splat(small.slope_y[0][lane]);
    const Ints up_2 = splat(small.slope_y[1][lane]);
    Ints row_1 = small.start[0][lane] + (across_1 * sample_x_) + (up_1 * sample_y_);
    Ints row_2 = small.start[1][lane] + (across_2 * sample_x_) + (up_2 * sample_y_);
    const Ints sum = splat(small.sum[lane]);
    const Floats depth = splat(small.depth[lane]);
    const Floats depth_1 = splat(small.depth_per_edge[0][lane]);
    const Floats depth_2 = splat(small.depth_per_edge[1][lane]);
    const int left = small.left[lane];
    const int right = small.right[lane];
    const int top = small.top[lane];
    const Sink sink = sink_;
    Tile* const tiles = surface_.tiles.data();
    for (int y = small.bottom[lane]; y <= top; ++y, row_1 += up_1 * 8, row_2 += up_2 * 8) {
      Ints edge_1 = row_1;
      Ints edge_2 = row_2;
      for (int x = left; x <= right; x += 2, edge_1 += across_1 * 16, edge_2 += across_2 * 16) {
        const int tile = tile_at(surface_, x, y);
        open_tile(surface_, tile);
        sink(tiles[tile], sample_at(x, y), x, y, edge_1 | edge_2 | (sum - edge_1 - edge_2),
             depth + ((to_floats(edge_1) * depth_1) + (to_floats(edge_2) * depth_2)), triangle);
      }
    }
  }

  [[gnu::noinline]] void draw_clipped(int packet, unsigned lanes) {
    std::array<Points, 3> seen;
    std::array<Floats, 3> shown;
    // Most lie wholly beyond one side.
    const Rect& window = surface_.window;
    std::array<Ints, 6> beyond{};
    for (Ints& all : beyond) all = splat(-1);
    for (int i = 0; i < 3; ++i) {
      seen[i] = evaluate(to_screen_, corner_of(packet, i));
      shown[i] = evaluate(shown_, corner_of(packet, i));
      beyond[0] &= seen[i].z < near_;
      beyond[1] &= shown[i] < 0;
      beyond[2] &= seen[i].x < static_cast<float>(window.left) * seen[i].z;
      beyond[3] &= seen[i].x > static_cast<float>(window.right + 1) * seen[i].z;
      beyond[4] &= seen[i].y < static_cast<float>(window.bottom) * seen[i].z;
      beyond[5] &= seen[i].y > static_cast<float>(window.top + 1) * seen[i].z;
    }
    for (const Ints& all : beyond) lanes &= ~sign_bits(all);
    for (; lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes);
      std::array<ClipPoint, 3> corners;
      for (int i = 0; i < 3; ++i) {
        corners[i] = {seen[i].x[lane], seen[i].y[lane], seen[i].z[lane], shown[i][lane]};
      }
      const Polygon part = clip_triangle(corners, near_);
      for (int i = 2; i < part.size; ++i) {
        draw_large(part.points[0], part.points[i - 1], part.points[i], (packet * kLanes) + lane);
      }
    }
  }

  /// Tile by tile.
  [[gnu::noinline]] void draw_large(const ScreenPoint& a, const ScreenPoint& b,
                                    const ScreenPoint& c, std::uint32_t triangle) {
    const Vec3 to_b{1.0 * (b.x - a.x), 1.0 * (b.y - a.y), double{b.depth} - a.depth};
    const Vec3 to_c{1.0 * (c.x - a.x), 1.0 * (c.y - a.y), double{c.depth} - a.depth};
    const Vec3 normal = raster::cross(to_b, to_c);
    if (normal.z <= 0) return;
    const Rect cells = Rect{std::min({a.x, b.x, c.x}) >> 8, std::min({a.y, b.y, c.y}) >> 8,
                            std::max({a.x, b.x, c.x}) >> 8, std::max({a.y, b.y, c.y}) >> 8}
                           .within(surface_.window);
    if (cells.empty()) return;
    const std::array edges{LongEdge(a, b), LongEdge(b, c), LongEdge(c, a)};
    // In depth per eighth of a cell.
    const double slope_x = -normal.x / normal.z * kEighth;
    const double slope_y = -normal.y / normal.z * kEighth;
    const double start = a.depth - (((slope_x * a.x) + (slope_y * a.y)) / kEighth);
    const double spread = 32 * (std::abs(slope_x) + std::abs(slope_y));
    const float nearest = std::max({a.depth, b.depth, c.depth});
    LargeTriangle large{.depth = (static_cast<float>(slope_x) * to_floats(sample_x_ - 32)) +
                                 (static_cast<float>(slope_y) * to_floats(sample_y_ - 32)),
                        .depth_x = static_cast<float>(16 * slope_x),
                        .depth_y = static_cast<float>(8 * slope_y),
                        .nearest = nearest,
                        .edges = edges,
                        .index = triangle};
    for (int i = 0; i < 3; ++i) {
      large.edge_at_sample[i] = (edges[i].slope_x * sample_x_) + (edges[i].slope_y * sample_y_);
    }
    for (int y = cells.bottom & -kTileSide; y <= cells.top; y += kTileSide) {
      for (int x = cells.left & -kTileSide; x <= cells.right; x += kTileSide) {
        const int tile = tile_at(surface_, x, y);
        if (surface_.states[tile] == TileState::kSkipped) continue;
        const std::array at{edges[0].at(x, y), edges[1].at(x, y), edges[2].at(x, y)};
        if (((at[0] + edges[0].rise) | (at[1] + edges[1].rise) | (at[2] + edges[2].rise)) < 0)
          continue;
        open_tile(surface_, tile);
        const double middle = start + (slope_x * ((8 * x) + 32)) + (slope_y * ((8 * y) + 32));
        const double margin = spread + (1e-5 * (spread + std::abs(middle)));
        if (surface_.floors[tile] > middle + margin) continue;
        if (((at[0] + edges[0].fall) | (at[1] + edges[1].fall) | (at[2] + edges[2].fall)) < 0) {
          fill_tile<true>(large, at, static_cast<float>(middle), x, y, cells);
          continue;
        }
        fill_tile<false>(large, at, static_cast<float>(middle), x, y, cells);
        if constexpr (Sink::kHides) {
          surface_.floors[tile] = std::max<float>(surface_.floors[tile], middle - margin);
        }
      }
    }
  }

  struct LargeTriangle {
    /// At the samples of a tile's first two cells, less its value in the tile's middle.
    Floats depth;
    std::array<Ints, 3> edge_at_sample;
    /// For two cells across, and one up.
    float depth_x;
    float depth_y;
    float nearest;
    const std::array<LongEdge, 3>& edges;
    std::uint32_t index;
  };

  template <bool kHasEdge>
  SINEW_LANES void fill_tile(const LargeTriangle& large, const std::array<int, 3>& at, float middle,
                             int x, int y, const Rect& cells) {
    Tile& tile = surface_.tiles[tile_at(surface_, x, y)];
    const Sink sink = sink_;
    const std::uint32_t triangle = large.index;
    const int last = std::min(cells.top - y, kTileSide - 1);
    for (int row = std::max(cells.bottom - y, 0); row <= last; ++row) {
      const Floats depth = large.depth + (middle + (large.depth_y * static_cast<float>(row)));
      std::array<Ints, 3> edges;
#pragma GCC unroll 3
      for (int i = 0; i < 3; ++i) {
        edges[i] = large.edge_at_sample[i] + (at[i] + (8 * row * large.edges[i].slope_y));
      }
#pragma GCC unroll 4
      for (int pair = 0; pair < kTileSide / 2; ++pair) {
        sink(tile, sample_at(2 * pair, row), x + (2 * pair), y + row,
             kHasEdge ? edges[0] | edges[1] | edges[2] : Ints{},
             min(depth + (large.depth_x * static_cast<float>(pair)), splat(large.nearest)),
             triangle);
#pragma GCC unroll 3
        for (int i = 0; i < 3; ++i) edges[i] += 16 * large.edges[i].slope_x;
      }
    }
  }

  /// In the order that makes the side that is drawn anticlockwise.
  [[nodiscard]] SINEW_LANES Points corner_of(int packet, int i) const {
    return load_points(placed_.mesh.packets[packet].corners[(i * second_) % 3]);
  }

  Ints sample_x_;
  Ints sample_y_;
  Surface& surface_;
  const Placed& placed_;
  Sink sink_;
  FloatRows to_screen_;
  FloatRow shown_;
  float near_;
  int second_;
};

inline void rasterize(Surface& surface, const Placed& placed, std::uint32_t tag) {
  Rasterizer(surface, placed, KeepNearest{tag}).run();
}

inline void rasterize_over(Surface& surface, const Placed& placed, Fragments& fragments) {
  Rasterizer(surface, placed, ListNearer{surface, fragments}).run();
}
