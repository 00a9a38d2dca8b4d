// Part of the kernels: OpenGL's fixed-function lighting at the corners of the triangles that show,
// and the linear functions that carry it across them.

/// Where each function starts in `Gradients::values`. It holds the slopes in x and y and the value
/// at the origin, all over w.
constexpr int kOriginField = 0;
constexpr int kDepthField = 2;
constexpr int kColourField = 5;
constexpr int kTextureField = 14;

/// The three corners of eight triangles, in the world.
struct LitCorners {
  std::array<Points, 3> position;
  std::array<Points, 3> normal;
  std::array<Points, 3> to_eye;
  /// The light that the material's colour multiplies, and the light that its gloss does.
  std::array<Points, 3> matt;
  std::array<Points, 3> gloss;

  void add(const Light& light, const Material& material) {
    const bool shines = material.specular > 0 && light.specular != std::array<float, 3>{};
    const Points backwards = times(splat(-1.0F), splat(light.direction));
    std::array<Points, 3> to_light{backwards, backwards, backwards};
    std::array<Floats, 3> strength{splat(1.0F), splat(1.0F), splat(1.0F)};
    if (!light.directional) {
#pragma GCC unroll 3
      for (int i = 0; i < 3; ++i) {
        const Points offset = minus(splat(light.position), position[i]);
        const Floats squared = dot(offset, offset) + 1e-30F;
        const Floats distance = square_root(squared);
        to_light[i] = times(1 / distance, offset);
        const auto& [constant, linear, quadratic] = light.attenuation;
        const Floats aim = dot(to_light[i], backwards);
        const Floats spot = light.cutoff < 0     ? splat(1.0F)
                            : aim > light.cutoff ? power(aim, light.exponent)
                                                 : Floats{};
        strength[i] = spot / (constant + (linear * distance) + (quadratic * squared));
      }
    }
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      const Floats facing = max(dot(normal[i], to_light[i]), Floats{});
      matt[i] =
          plus(matt[i],
               times(strength[i], plus(splat(light.ambient), times(facing, splat(light.diffuse)))));
      if (!shines) continue;
      const Points halfway = plus(to_light[i], to_eye[i]);
      const Floats highlight =
          power(dot(normal[i], halfway) * inverse_length(halfway), material.shininess);
      gloss[i] = plus(
          gloss[i], times(facing > 0 ? highlight * strength[i] : Floats{}, splat(light.specular)));
    }
  }
};

class GradientMaker {
 public:
  GradientMaker(const Placed& placed, const Shading& shading, const Rect& cells)
      : placed_(placed),
        shading_(shading),
        to_screen_((placed.view.to_screen * placed.item.to_world).floats()),
        to_world_(placed.item.to_world.floats()),
        turn_normals_(placed.item.to_world.for_normals().floats()),
        to_texture_(shading.material.projection.floats()),
        eye_(placed.view.eye.floats()),
        cells_(cells) {}

  /// For eight triangles of the mesh.
  void make(const std::uint32_t* triangles, Gradients* out) const {
    Records records;
    for (int lane = 0; lane < kLanes; ++lane) {
      records[lane] = reinterpret_cast<const float*>(&placed_.mesh.triangles[triangles[lane]]);
    }
    std::array<Points, 3> position;
    std::array<Points, 3> normal;
    std::array<Points, 3> mapped;
    std::array<Points, 3> seen;
    const Mapping mapping = shading_.material.mapping;
    const bool projects = mapping == Mapping::kPlanar || mapping == Mapping::kCube;
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      const auto [x, y, z, normal_x] = load_fields(records, 8 * i);
      const auto [normal_y, normal_z, u, v] = load_fields(records, (8 * i) + 4);
      position[i] = {x, y, z};
      normal[i] = {normal_x, normal_y, normal_z};
      mapped[i] = projects ? evaluate(to_texture_, position[i]) : Points{u, v, Floats{}};
      seen[i] = evaluate(to_screen_, position[i]);
    }

    // An origin near the triangle keeps the digits of a small one.
    std::array<Floats, 24> fields;
    fields[kOriginField] = clamp(seen[0].x / seen[0].z, 0, cells_.right);
    fields[kOriginField + 1] = clamp(seen[0].y / seen[0].z, 0, cells_.top);
    const std::array<Points, 3> weights =
        corner_weights(seen, fields[kOriginField], fields[kOriginField + 1]);
    const Points depth = plus(weights[0], plus(weights[1], weights[2]));
    put(fields, kDepthField, depth);
    put(fields, kColourField, colours(position, normal), depth, weights);
    put(fields, kTextureField, mapped, depth, weights);
    fields.back() = Floats{};
    for (int first = 0; first < (mapping == Mapping::kNone ? 16 : 24); first += 4) {
      const std::array<Floats, 4> rows =
          transpose_halves(fields[first], fields[first + 1], fields[first + 2], fields[first + 3]);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        store(&out[i].values[first], __builtin_shufflevector(rows[i], rows[i], 0, 1, 2, 3));
        store(&out[i + 4].values[first], __builtin_shufflevector(rows[i], rows[i], 4, 5, 6, 7));
      }
    }
  }

 private:
  SINEW_LANES static void put(std::array<Floats, 24>& fields, int first, const Points& function) {
    fields[first] = function.x;
    fields[first + 1] = function.y;
    fields[first + 2] = function.z;
  }

  /// Three functions, from their values at the corners.
  SINEW_LANES static void put(std::array<Floats, 24>& fields, int first,
                              const std::array<Points, 3>& values, const Points& depth,
                              const std::array<Points, 3>& weights) {
#pragma GCC unroll 3
    for (const auto axis : {&Points::x, &Points::y, &Points::z}) {
      const Floats base = values[0].*axis;
      put(fields, first,
          plus(times(base, depth), plus(times(values[1].*axis - base, weights[1]),
                                        times(values[2].*axis - base, weights[2]))));
      first += 3;
    }
  }

  [[nodiscard]] SINEW_LANES std::array<Points, 3> colours(
      const std::array<Points, 3>& position, const std::array<Points, 3>& normal) const {
    const Material& material = shading_.material;
    const Points own{splat(material.rgba[0]), splat(material.rgba[1]), splat(material.rgba[2])};
    if (placed_.item.is_backdrop()) return {own, own, own};
    LitCorners corners;
    const Floats glow = splat(shading_.glow + material.emission);
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      corners.position[i] = evaluate(to_world_, position[i]);
      corners.normal[i] = unit(evaluate(turn_normals_, normal[i]));
      corners.to_eye[i] = unit(minus(splat(eye_), corners.position[i]));
      corners.matt[i] = {glow, glow, glow};
      corners.gloss[i] = {Floats{}, Floats{}, Floats{}};
    }
    for (const Light* light : shading_.lights) corners.add(*light, material);
    std::array<Points, 3> lit;
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      const Points& matt = corners.matt[i];
      const Points gloss = times(splat(material.specular), corners.gloss[i]);
      lit[i] = {clamp((own.x * matt.x) + gloss.x, 0, 1), clamp((own.y * matt.y) + gloss.y, 0, 1),
                clamp((own.z * matt.z) + gloss.z, 0, 1)};
    }
    return lit;
  }

  const Placed& placed_;
  const Shading& shading_;
  FloatRows to_screen_;
  FloatRows to_world_;
  FloatRows turn_normals_;
  FloatRows to_texture_;
  std::array<float, 3> eye_;
  Rect cells_;
};
