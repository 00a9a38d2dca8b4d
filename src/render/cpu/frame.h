#pragma once

#include <mujoco/mujoco.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "render/cpu/geometry.h"
#include "render/cpu/shapes.h"

namespace sinew::raster {

class Library;

/// Where a corner's texture coordinates come from.
enum class Mapping : std::uint8_t {
  kNone,
  /// The mesh's own.
  kGiven,
  /// The first two rows of `Material::projection`.
  kPlanar,
  /// All three, as a direction into a cube.
  kCube,
  /// No texture: the mesh's first coordinate is opacity.
  kFade,
};

struct Material {
  std::array<float, 4> rgba{1, 1, 1, 1};
  float emission = 0;
  float specular = 0;
  /// The exponent of the highlight.
  float shininess = 0;
  Mapping mapping = Mapping::kNone;
  int texture = -1;
  Affine projection;

  bool operator==(const Material&) const = default;
};

/// One shape in its place.
struct Item {
  enum class Role : std::uint8_t { kOpaque, kTransparent, kSky, kHaze };

  Shape shape;
  Box box;
  Affine to_world;
  Material material;
  Role role = Role::kOpaque;
  /// Whether its faces are seen from their backs.
  bool inside_out = false;
  /// From the camera, for the order of drawing.
  double distance = 0;

  /// The sky and the haze take no light, cast no shadow and are in no mirror.
  [[nodiscard]] bool is_backdrop() const { return role == Role::kSky || role == Role::kHaze; }
  bool operator==(const Item&) const = default;
};

/// How a light sees the world, for its shadows.
struct ShadowMap {
  /// To (x w, y w, w), where x and y run from -1 to 1 across the map.
  Affine to_map;
  /// Over w, this falls from `nearest` by 1 between the near and the far plane.
  Row depth;
  float nearest = 0;
  int size = 0;

  bool operator==(const ShadowMap&) const = default;
};

struct Light {
  bool directional = false;
  std::array<float, 3> position{};
  /// Of unit length, away from the light.
  std::array<float, 3> direction{};
  std::array<float, 3> ambient{};
  std::array<float, 3> diffuse{};
  std::array<float, 3> specular{};
  /// Constant, linear and quadratic.
  std::array<float, 3> attenuation{};
  /// The cosine of a spot's half angle, or -1 for all around.
  float cutoff = -1;
  float exponent = 0;
  std::optional<ShadowMap> shadow;

  bool operator==(const Light&) const = default;
};

/// A camera, or its image in a mirror.
struct View {
  /// To (x w, y w, w), where x and y count cells from the lower left, and w is distance ahead.
  Affine to_screen;
  Vec3 eye;
  double near = 0;
  double far = 0;
  /// Set in a mirror, which shows only the side where this is positive.
  std::optional<Row> mirror_plane;

  bool operator==(const View&) const = default;
};

/// The first plane or box that reflects. A box does so on its top.
struct Mirror {
  int item = 0;
  float reflectance = 0;
  View view;

  bool operator==(const Mirror&) const = default;
};

/// Samples come in cells of four. With multisampling a cell is a pixel, and otherwise four pixels.
struct Grid {
  int width = 0;
  int height = 0;
  bool multisampled = false;

  [[nodiscard]] int pixels_per_cell() const { return multisampled ? 1 : 2; }
  [[nodiscard]] Rect cells() const {
    return {0, 0, (width - 1) / pixels_per_cell(), (height - 1) / pixels_per_cell()};
  }
};

/// All that a picture depends on.
struct Frame {
  View view;
  std::vector<Light> lights;
  std::vector<Item> items;
  std::optional<Mirror> mirror;
};

/// Reads MuJoCo's list of what to draw as its own renderer would. Fails on what has no counterpart
/// here.
Frame read_frame(const mjvScene& scene, const Grid& grid, Library& library);

/// The cells within `window` in which an item may show, and the most that 1 / w is there.
struct Footprint {
  Footprint(const Item& item, const View& view, const Rect& window);

  Rect cells;
  float depth = 0;
};

}  // namespace sinew::raster
