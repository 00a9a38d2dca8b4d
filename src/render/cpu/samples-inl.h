// Part of the kernels: from samples to fragments, and from samples to pixels.

/// Calls `visit(x, y, tile)` for each tile that is not skipped, with its first cell.
template <class Visit>
SINEW_LANES void for_each_wanted_tile(const Surface& surface, const Visit& visit) {
  const Rect& window = surface.window;
  for (int y = window.bottom & -kTileSide; y <= window.top; y += kTileSide) {
    for (int x = window.left & -kTileSide; x <= window.right; x += kTileSide) {
      const int tile = tile_at(surface, x, y);
      if (surface.states[tile] != TileState::kSkipped) visit(x, y, tile);
    }
  }
}

/// The fragments of one tile, before they are sorted by item.
struct TileFragments {
  std::array<Fragment, kTileSamples + kLanes> found;
  int size = 0;

  void add_row(const std::uint32_t* row, int x, int y, bool multisampled) {
    const std::array<Words, 4> tags = load_samples(row);
    const Words cells = Words(kLaneIndex) + place_of(x, y, 0);
    const Ints is_whole = (tags[0] == tags[1]) & (tags[2] == tags[3]) & (tags[0] == tags[2]);
    if (multisampled && sign_bits(is_whole) == 0xFF) {
      add(cells | (0xFU << Fragment::kSamplesShift), tags[0], tags[0] != 0);
      return;
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      Words samples = Words{} + (1U << i);
      Ints is_first = tags[i] != 0;
#pragma GCC unroll 4
      for (int other = 0; multisampled && other < 4; ++other) {
        if (other < i) is_first &= tags[i] != tags[other];
        if (other > i) samples |= Words(tags[i] == tags[other]) & (1U << other);
      }
      add(cells | (samples << Fragment::kSamplesShift), tags[i], is_first);
    }
  }

  SINEW_LANES void add(Words places, Words tags, Ints wanted) {
    const unsigned lanes = sign_bits(wanted);
    const Words a = compress(places, lanes);
    const Words b = compress(tags, lanes);
    store(&found[size], __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11));
    store(&found[size + 4], __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15));
    size += std::popcount(lanes);
  }
};

inline void collect(const Surface& surface, int shift, std::span<Fragments> lists) {
  TileFragments fragments;
  const std::uint32_t triangle_bits = (1U << shift) - 1;
  for_each_wanted_tile(surface, [&](int x, int y, int tile) {
    if (surface.states[tile] != TileState::kOpen) return;
    fragments.size = 0;
    for (int row = 0; row < kTileSide; ++row) {
      fragments.add_row(&surface.tiles[tile].value[sample_at(0, row)], x, y + row,
                        surface.grid.multisampled);
    }
    // In runs that belong to one item.
    Fragment* const end = fragments.found.data() + fragments.size;
    for (Fragment* first = fragments.found.data(); first != end;) {
      const std::uint32_t item = first->triangle >> shift;
      Fragment* last = first;
      for (; last != end && last->triangle >> shift == item; ++last)
        last->triangle &= triangle_bits;
      lists[item].insert(lists[item].end(), first, last);
      first = last;
    }
  });
}

/// Writes eight pixels of RGBA from (`x`, `y`) on, as far as they lie in the picture.
SINEW_LANES void write_pixels(const Grid& grid, bool mirror, std::uint8_t* rgb, int x, int y,
                              Words colours) {
  if (y >= grid.height) return;
  std::uint8_t* row = rgb + (std::size_t{3} * grid.width * (grid.height - 1 - y));
  if (x + kLanes > grid.width) {
    for (int i = 0; x + i < grid.width; ++i) {
      const std::uint32_t colour = colours[i];
      std::memcpy(row + (3 * (mirror ? grid.width - 1 - x - i : x + i)), &colour, 3);
    }
    return;
  }
  if (mirror) colours = __builtin_shufflevector(colours, colours, 7, 6, 5, 4, 3, 2, 1, 0);
  const auto bytes = Bytes(colours);
  const Bytes packed =
      __builtin_shufflevector(bytes, bytes, 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 16, 17, 18, 20,
                              21, 22, 24, 25, 26, 28, 29, 30, -1, -1, -1, -1, -1, -1, -1, -1);
  std::memcpy(row + (3 * (mirror ? grid.width - kLanes - x : x)), &packed, 3 * kLanes);
}

inline void resolve_row(const Grid& grid, bool mirror, std::uint8_t* rgb, int x, int y,
                        const std::uint32_t* row) {
  const std::array<Words, 4> samples = row ? load_samples(row) : std::array<Words, 4>{};
  if (!grid.multisampled) {
    for (int up = 0; up < 2; ++up) {
      const Words& a = samples[2 * up];
      const Words& b = samples[(2 * up) + 1];
      write_pixels(grid, mirror, rgb, 2 * x, (2 * y) + up,
                   __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11));
      write_pixels(grid, mirror, rgb, (2 * x) + kLanes, (2 * y) + up,
                   __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15));
    }
    return;
  }
  Shorts even = Shorts{} + 2;
  Shorts odd = even;
#pragma GCC unroll 4
  for (const Words& sample : samples) {
    even += Shorts(sample) & 0xFF;
    odd += Shorts(sample) >> 8;
  }
  write_pixels(grid, mirror, rgb, x, y, Words((even >> 2) | ((odd >> 2) << 8)));
}

inline void resolve(const Surface& surface, bool mirror, std::uint8_t* rgb) {
  for_each_wanted_tile(surface, [&](int x, int y, int tile) {
    const bool is_open = surface.states[tile] == TileState::kOpen;
    for (int row = 0; row < kTileSide; ++row) {
      resolve_row(surface.grid, mirror, rgb, x, y + row,
                  is_open ? &surface.tiles[tile].value[sample_at(0, row)] : nullptr);
    }
  });
}
