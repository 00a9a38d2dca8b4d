// Part of the kernels: the colour of each fragment, and its way into the samples.

/// Makes gradients for each triangle that has a fragment, and lays the fragments out in whole
/// vectors.
inline void light_triangles(const Grid& grid, const Placed& placed, const Shading& shading,
                            std::span<const Fragment> fragments, ShadingScratch& scratch) {
  const auto grow = [](auto& values, std::size_t size) {
    if (values.size() < size) values.resize(size);
    return values.data();
  };
  const auto size = static_cast<std::uint32_t>(fragments.size());
  std::uint32_t* last_of = grow(scratch.last_fragments, placed.mesh.triangles.size());
  std::uint32_t* triangles = grow(scratch.triangles, size + (3 * kLanes));
  std::uint32_t* slots = grow(scratch.slots, size + kLanes);
  std::uint32_t* places = grow(scratch.places, size + kLanes);
  // A triangle's last fragment stands for it. In three passes, no step waits for the one before.
  for (std::uint32_t i = 0; i < size; ++i) {
    places[i] = fragments[i].place;
    last_of[fragments[i].triangle] = i;
  }
  std::uint32_t count = 0;
  for (std::uint32_t i = 0; i < size; ++i) {
    const std::uint32_t triangle = fragments[i].triangle;
    slots[i] = count;
    triangles[count] = triangle;
    count += last_of[triangle] == i ? 1 : 0;
  }
  for (std::uint32_t i = 0; i < size; ++i) slots[i] = slots[last_of[fragments[i].triangle]];
  store(slots + size, Words{});
  store(places + size, Words{});
  std::fill_n(triangles + count, 3 * kLanes, triangles[0]);

  Gradients* gradients = grow(scratch.gradients, count + kLanes);
  const GradientMaker maker(placed, shading, grid.cells());
  for (std::uint32_t first = 0; first < count; first += kLanes) {
    for (std::uint32_t i = first; i < first + kLanes; ++i) {
      const Triangle& ahead = placed.mesh.triangles[triangles[i + (2 * kLanes)]];
      __builtin_prefetch(&ahead.front());
      __builtin_prefetch(&ahead.back().uv);
    }
    maker.make(triangles + first, gradients + first);
  }
}

/// The gradients of eight fragments, about those fragments.
class LocalGradients {
 public:
  SINEW_LANES LocalGradients(const ShadingScratch& scratch, std::size_t first, int fields,
                             bool multisampled) {
    const std::uint32_t* slots = &scratch.slots[first];
    const Gradients* gradients = scratch.gradients.data();
    Records records;
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) records[lane] = gradients[slots[lane]].values.data();
#pragma GCC unroll 6
    for (int field = 0; field < fields; field += 4) {
      const std::array<Floats, 4> four = load_fields(records, field);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) fields_[field + i] = four[i];
    }
    const auto [x, y] = fragment_middles(load<Words>(&scratch.places[first]), multisampled);
    x_ = x - fields_[kOriginField];
    y_ = y - fields_[kOriginField + 1];
  }

  [[nodiscard]] SINEW_LANES Local at(int field) const {
    return {fields_[field], fields_[field + 1],
            (fields_[field] * x_) + (fields_[field + 1] * y_) + fields_[field + 2]};
  }

 private:
  std::array<Floats, 24> fields_;
  Floats x_;
  Floats y_;
};

/// Of 0 to 255.
SINEW_LANES Words pack_colour(const Points& rgb, Floats alpha) {
  return Words(round_to_ints(clamp(rgb.x, 0, 255))) |
         (Words(round_to_ints(clamp(rgb.y, 0, 255))) << 8) |
         (Words(round_to_ints(clamp(rgb.z, 0, 255))) << 16) |
         (Words(round_to_ints(clamp(alpha, 0, 255))) << 24);
}

/// The colours of up to a run of fragments, from `first` on.
template <Mapping kMapping>
void colour_run(const Grid& grid, const Shading& shading, const ShadingScratch& scratch,
                std::size_t first, int vectors, std::span<Words, kRunVectors> colours) {
  constexpr bool kTextured = kMapping == Mapping::kGiven || kMapping == Mapping::kCube;
  constexpr int kFields = kMapping == Mapping::kNone ? 16 : (kMapping == Mapping::kCube ? 24 : 20);
  const float pixel = 1.0F / static_cast<float>(grid.pixels_per_cell());
  const float opacity = shading.material.rgba[3];
  std::array<Points, kRunVectors> lit;
  std::array<Lookup, kRunVectors> lookups;
  for (int i = 0; i < vectors; ++i, first += kLanes) {
    const LocalGradients local(scratch, first, kFields, grid.multisampled);
    const Local depth = local.at(kDepthField);
    if (shading.depths) store(shading.depths + first, depth.z);
    const Floats w = 1 / depth.z;
    lit[i] = times(
        w, {local.at(kColourField).z, local.at(kColourField + 3).z, local.at(kColourField + 6).z});
    if constexpr (kMapping == Mapping::kGiven) {
      lookups[i] = repeating_lookup(*shading.texture, local.at(kTextureField),
                                    local.at(kTextureField + 3), depth, pixel);
    } else if constexpr (kMapping == Mapping::kCube) {
      lookups[i] = cube_lookup(*shading.texture, local.at(kTextureField),
                               local.at(kTextureField + 3), local.at(kTextureField + 6), pixel);
    } else if constexpr (kMapping == Mapping::kFade) {
      colours[i] = pack_colour(times(splat(255.0F), lit[i]), 255 * w * local.at(kTextureField).z);
    } else {
      colours[i] = pack_colour(times(splat(255.0F), lit[i]), splat(255 * opacity));
    }
  }
  if constexpr (kTextured) {
    std::array<Spread, kRunVectors> texels;
    filter_texture(*shading.texture, kMapping != Mapping::kCube, std::span(lookups).first(vectors),
                   texels);
    const bool has_alpha = kMapping != Mapping::kCube && shading.texture->image.channels == 4;
    for (int i = 0; i < vectors; ++i) {
      const auto even = Ints(texels[i].even);
      const auto odd = Ints(texels[i].odd);
      colours[i] = pack_colour({lit[i].x * to_floats(even & 0xFF), lit[i].y * to_floats(odd & 0xFF),
                                lit[i].z * to_floats(even >> 16)},
                               opacity * to_floats(has_alpha ? odd >> 16 : splat(255)));
    }
  }
}

/// The bits of `Fragment::place` that stand for a cell's four samples.
constexpr FourWords kSampleBits{1U << 28, 1U << 29, 1U << 30, 1U << 31};

/// Over the four samples of a cell. `kByAlpha` takes the first one's alpha for all.
template <Blend kBlend>
SINEW_LANES FourWords blend(FourWords stored, FourWords added) {
  if constexpr (kBlend == Blend::kReplace) {
    return added;
  } else if constexpr (kBlend == Blend::kAdd) {
    const SixteenBytes sum = SixteenBytes(stored) + SixteenBytes(added);
    return FourWords(sum | SixteenBytes(sum < SixteenBytes(added)));
  } else {
    const auto alpha = static_cast<std::uint16_t>(added[0] >> 24);
    const auto rest = static_cast<std::uint16_t>(255 - alpha);
    const Shorts sum = (__builtin_convertvector(SixteenBytes(added), Shorts) * alpha) +
                       (__builtin_convertvector(SixteenBytes(stored), Shorts) * rest) + 128;
    return FourWords(__builtin_convertvector((sum + (sum >> 8)) >> 8, SixteenBytes));
  }
}

/// A run of fragments: where their cells are, and their colours.
struct Run {
  static constexpr std::size_t kLength = std::size_t{kRunVectors} * kLanes;

  /// Finds the cells, and starts to fetch them.
  SINEW_LANES void locate(Surface& surface) {
    for (int i = 0; i < count; ++i) {
      const Fragment fragment{.place = places[i]};
      cells[i] = &surface.tiles[tile_at(surface, fragment.column(), fragment.row())]
                      .value[sample_at(fragment.column(), fragment.row())];
      __builtin_prefetch(cells[i], 1);
    }
  }

  const std::uint32_t* places;
  int count;
  std::array<std::uint32_t*, kLength> cells;
  std::array<Words, kRunVectors> colours;
};

template <Blend kBlend>
void write_run(const Run& run) {
  const auto* colours = reinterpret_cast<const std::uint32_t*>(run.colours.data());
  const std::uint32_t* places = run.places;
  const int count = run.count;
  for (int i = 0; i < count; ++i) {
    const auto stored = load<FourWords>(run.cells[i]);
    const FourWords blended = blend<kBlend>(stored, FourWords{} + load<std::uint32_t>(colours + i));
    overwrite(run.cells[i], (kSampleBits & places[i]) == 0 ? stored : blended);
  }
}

inline void shade(Surface& surface, const Placed& placed, const Shading& shading,
                  std::span<const Fragment> fragments, ShadingScratch& scratch) {
  if (fragments.empty()) return;
  light_triangles(surface.grid, placed, shading, fragments, scratch);
  // In the order of Mapping and of Blend. Planar coordinates are by now as good as given.
  constexpr std::array kColour{colour_run<Mapping::kNone>, colour_run<Mapping::kGiven>,
                               colour_run<Mapping::kGiven>, colour_run<Mapping::kCube>,
                               colour_run<Mapping::kFade>};
  constexpr std::array kWrite{write_run<Blend::kReplace>, write_run<Blend::kAdd>,
                              write_run<Blend::kByAlpha>};
  Run run;
  for (std::size_t first = 0; first < fragments.size(); first += Run::kLength) {
    run.places = &scratch.places[first];
    run.count = static_cast<int>(std::min(Run::kLength, fragments.size() - first));
    run.locate(surface);
    kColour[static_cast<int>(shading.material.mapping)](
        surface.grid, shading, scratch, first, (run.count + kLanes - 1) / kLanes, run.colours);
    kWrite[static_cast<int>(shading.blend)](run);
  }
}

inline void add_samples(Surface& surface, const Surface& other,
                        std::span<const Fragment> fragments) {
  for (const Fragment& fragment : fragments) {
    const int x = fragment.column();
    const int y = fragment.row();
    const int tile = tile_at(surface, x, y);
    if (other.states[tile] != TileState::kOpen) continue;
    std::uint32_t* samples = &surface.tiles[tile].value[sample_at(x, y)];
    const auto added = load<FourWords>(&other.tiles[tile].value[sample_at(x, y)]);
    store(samples, blend<Blend::kAdd>(load<FourWords>(samples),
                                      (kSampleBits & fragment.place) == 0 ? FourWords{} : added));
  }
}
