#include "render/cpu/frame.h"

#include <algorithm>
#include <limits>
#include <numbers>
#include <span>

#include "base/error.h"
#include "render/cpu/library.h"

namespace sinew::raster {
namespace {

constexpr double kDegree = std::numbers::pi / 180;
/// OpenGL ignores further lights, and a spot's exponent beyond this range.
constexpr int kMostLights = 8;
constexpr float kLargestExponent = 128;

[[noreturn]] void fail_unsupported(std::string_view what) {
  fail("The CPU renderer cannot draw {}. Use --env.renderer=opengl.", what);
}

/// To (right, up, ahead).
Affine looking(const Vec3& eye, const Vec3& forward, const Vec3& up) {
  const Vec3 ahead = unit(forward);
  const Vec3 right = unit(cross(ahead, up));
  return {Row::through(eye, right), Row::through(eye, cross(right, ahead)),
          Row::through(eye, ahead)};
}

View read_view(const mjvGLCamera& camera, const Grid& grid) {
  if (camera.orthographic != 0) fail_unsupported("through an orthographic camera");
  const Vec3 eye = Vec3::at(camera.pos);
  const Affine seen = looking(eye, Vec3::at(camera.forward), Vec3::at(camera.up));
  const double tall = camera.frustum_top - camera.frustum_bottom;
  const double wide =
      camera.frustum_width != 0 ? 2 * camera.frustum_width : tall * grid.width / grid.height;
  const auto axis = [&](const Row& along, double start, double extent, int pixels) {
    return (pixels / extent / grid.pixels_per_cell()) *
           ((camera.frustum_near * along) + (-start * seen.z));
  };
  return {.to_screen = {axis(seen.x, camera.frustum_center - (wide / 2), wide, grid.width),
                        axis(seen.y, camera.frustum_bottom, tall, grid.height), seen.z},
          .eye = eye,
          .near = camera.frustum_near,
          .far = camera.frustum_far};
}

ShadowMap shadow_map_of(const mjvLight& light, const mjModel& model, const View& view) {
  const Vec3 direction = Vec3::at(light.dir);
  Vec3 up = cross(direction, {-1, 0, 0});
  if (dot(up, up) <= 0.01) up = cross(direction, {0, 1, 0});
  const Affine seen = looking(Vec3::at(light.pos), direction, up);
  const double range = view.far - view.near;
  const int size = model.vis.quality.shadowsize;
  if (light.directional != 0) {
    const double scale = 1 / (model.stat.extent * model.vis.map.shadowclip);
    return {.to_map = {scale * seen.x, scale * seen.y, {{}, 1}},
            .depth = (-1 / range) * (seen.z + Row{{}, -view.near}),
            .nearest = 0,
            .size = size};
  }
  const double scale =
      1 / std::tan(std::min(light.cutoff * model.vis.map.shadowscale, 80.0F) * kDegree);
  return {.to_map = {scale * seen.x, scale * seen.y, seen.z},
          .depth = (-view.near / range) * (seen.z + Row{{}, -view.far}),
          .nearest = 1,
          .size = size};
}

Light read_light(const mjvLight& light) {
  return {
      .directional = light.directional != 0,
      .position = std::to_array(light.pos),
      .direction = unit(Vec3::at(light.dir)).floats(),
      .ambient = std::to_array(light.ambient),
      .diffuse = std::to_array(light.diffuse),
      .specular = std::to_array(light.specular),
      .attenuation = std::to_array(light.attenuation),
      .cutoff = light.cutoff > 90 ? -1 : static_cast<float>(std::cos(light.cutoff * kDegree)),
      .exponent = light.exponent >= 0 && light.exponent <= kLargestExponent ? light.exponent : 0};
}

/// A body at rest still creeps in the last digits. Rounding its pose, by under a ten-thousandth of
/// its size, lets the picture of it be kept.
Affine pose_of(const mjvGeom& geom) {
  const bool rounds = geom.category == mjCAT_DYNAMIC && geom.modelrbound > 0;
  const auto round = [&](double value, double size) {
    const double step = size / 16384;
    return rounds ? std::nearbyint(value / step) * step : value;
  };
  const auto row = [&](int k) {
    const float* turn = &geom.mat[3 * k];
    return Row{{round(turn[0], 1), round(turn[1], 1), round(turn[2], 1)},
               round(geom.pos[k], geom.modelrbound)};
  };
  return {row(0), row(1), row(2)};
}

Vec3 upward_axis(const mjvGeom& geom) { return {geom.mat[2], geom.mat[5], geom.mat[8]}; }

Material read_material(const mjvGeom& geom, const mjModel& model) {
  Material material{.rgba = std::to_array(geom.rgba),
                    .emission = geom.emission,
                    .specular = geom.specular,
                    .shininess = 128 * geom.shininess};
  if (geom.matid >= 0)
    material.texture = model.mat_texid[(geom.matid * mjNTEXROLE) + mjTEXROLE_RGB];
  if (material.texture < 0) return material;
  const bool in_metres = model.mat_texuniform[geom.matid] != 0;
  const bool flat = model.tex_type[material.texture] == mjTEXTURE_2D;
  if (geom.texcoord != 0) {
    // OpenGL refuses a cube where a flat texture is wanted.
    material.mapping = flat ? Mapping::kGiven : Mapping::kNone;
  } else if (flat) {
    const auto repeats = [&](int k) {
      const double size = geom.size[k] > 0 ? geom.size[k] : 1;
      // Planes and meshes have corners in metres, and other shapes from -1 to 1.
      return model.mat_texrepeat[(2 * geom.matid) + k] * (in_metres ? size : 1) /
             (geom.dataid >= 0 ? size : 1);
    };
    material.mapping = Mapping::kPlanar;
    material.projection = Affine::scaling({repeats(0) / 2, -repeats(1) / 2, 0}, {-0.5, -0.5, 0});
  } else {
    material.mapping = Mapping::kCube;
    if (in_metres) material.projection = Affine::scaling(Vec3::at(geom.size));
  }
  return material;
}

class FrameReader {
 public:
  FrameReader(Frame& frame, Library& library) : frame_(frame), library_(library) {}

  void add_geom(const mjvGeom& geom) {
    Item item{.to_world = pose_of(geom), .material = read_material(geom, library_.model())};
    const Vec3 to_eye = frame_.view.eye - item.to_world.origin();
    item.inside_out = geom.type == mjGEOM_PLANE && dot(to_eye, upward_axis(geom)) < 0;
    if (item.inside_out) item.material.rgba[3] *= 0.3F;
    if (item.material.rgba[3] < 0.995) item.role = Item::Role::kTransparent;
    item.distance = geom.type == mjGEOM_PLANE ? 1e10 : length(to_eye);
    if (item.role == Item::Role::kTransparent) {
      item.distance -= radius_of(geom);
    } else if (geom.reflectance > 0 && (geom.type == mjGEOM_PLANE || geom.type == mjGEOM_BOX)) {
      add_mirror(geom);
    }
    add_shapes(geom, item);
  }

  /// The sky is the inside of a cylinder about the camera.
  void add_sky(std::span<const mjvGeom> geoms) {
    const mjModel& model = library_.model();
    const std::span<const int> types(model.tex_type, model.ntex);
    const auto sky = std::ranges::find(types, mjTEXTURE_SKYBOX);
    if (sky == types.end()) return;
    const double reach = 0.7 * frame_.view.far;
    Item item{.to_world = Affine::scaling({reach, reach, reach}, frame_.view.eye),
              .role = Item::Role::kSky,
              .inside_out = true,
              .distance = std::numeric_limits<double>::max()};
    // In a model without materials, MuJoCo leaves it white.
    if (model.nmat > 0) {
      item.material = {.mapping = Mapping::kCube,
                       .texture = static_cast<int>(sky - types.begin()),
                       .projection = {{{1, 0, 0}}, {{0, 0, 1}}, {{0, -1, 0}}}};
    }
    add(item, {Shape::Kind::kCylinder}, {});

    const auto ground = std::ranges::find_if(geoms, [](const mjvGeom& geom) {
      return geom.type == mjGEOM_PLANE && geom.size[0] == 0 && geom.size[1] == 0;
    });
    if (ground == geoms.end()) return;
    const double height = dot(frame_.view.eye - Vec3::at(ground->pos), upward_axis(*ground));
    if (height <= 0) return;
    item.role = Item::Role::kHaze;
    item.material = {.rgba = std::to_array(model.vis.rgba.haze), .mapping = Mapping::kFade};
    item.to_world = pose_of(*ground);
    item.to_world =
        Affine::scaling({1, 1, 1}, frame_.view.eye - item.to_world.origin()) * item.to_world;
    add(item, {Shape::Kind::kHaze}, Affine::scaling({reach, reach, height}, {0, 0, -height}));
  }

 private:
  static double radius_of(const mjvGeom& geom) {
    if (geom.objtype == mjOBJ_GEOM) return geom.modelrbound;
    const Vec3 size = Vec3::at(geom.size);
    if (geom.type == mjGEOM_CAPSULE) return size.x + size.z;
    if (geom.type == mjGEOM_CYLINDER) return length({size.x, 0, size.z});
    return geom.type == mjGEOM_BOX ? length(size) : std::max({size.x, size.y, size.z});
  }

  void add(Item item, const Shape& shape, const Affine& to_geom) {
    item.shape = shape;
    item.box = library_.box(shape);
    item.to_world = item.to_world * to_geom;
    frame_.items.push_back(item);
  }

  void add_shapes(const mjvGeom& geom, const Item& item) {
    const Vec3 size = Vec3::at(geom.size);
    switch (geom.type) {
      case mjGEOM_PLANE:
        add(item, {Shape::Kind::kPlane, geom.objid}, {});
        break;
      case mjGEOM_MESH:
      case mjGEOM_SDF:
        if (geom.dataid >= 0) add(item, {Shape::Kind::kMesh, geom.dataid / 2}, {});
        break;
      case mjGEOM_BOX:
        add(item, {Shape::Kind::kBox}, Affine::scaling(size));
        break;
      case mjGEOM_SPHERE:
      case mjGEOM_ELLIPSOID:
        add(item, {Shape::Kind::kSphere}, Affine::scaling(size));
        break;
      case mjGEOM_CYLINDER:
        add(item, {Shape::Kind::kCylinder}, Affine::scaling(size));
        break;
      case mjGEOM_CAPSULE: {
        const Vec3 ball{size.x, size.x, size.x};
        add(item, {Shape::Kind::kTube}, Affine::scaling(size));
        add(item, {Shape::Kind::kUpperCap}, Affine::scaling(ball, {0, 0, size.z - size.x}));
        add(item, {Shape::Kind::kLowerCap}, Affine::scaling(ball, {0, 0, size.x - size.z}));
        break;
      }
      default:
        fail_unsupported("a height field");
    }
  }

  /// Makes the next item the mirror, if it is the first that could be, and is seen from above.
  void add_mirror(const mjvGeom& geom) {
    if (std::exchange(has_met_mirror_, true)) return;
    const Vec3 normal = upward_axis(geom);
    const double lift = geom.type == mjGEOM_BOX ? geom.size[2] : 0;
    const Row plane = Row::through(Vec3::at(geom.pos) + (lift * normal), normal);
    if (plane(frame_.view.eye) < 0) return;
    const Affine same;
    const Affine reflection{same.x + (-2 * normal.x * plane), same.y + (-2 * normal.y * plane),
                            same.z + (-2 * normal.z * plane)};
    View view = frame_.view;
    view.to_screen = view.to_screen * reflection;
    view.eye = reflection(view.eye);
    view.mirror_plane = plane;
    frame_.mirror = {.item = static_cast<int>(frame_.items.size()),
                     .reflectance = geom.reflectance,
                     .view = view};
  }

  Frame& frame_;
  Library& library_;
  bool has_met_mirror_ = false;
};

}  // namespace

Frame read_frame(const mjvScene& scene, const Grid& grid, Library& library) {
  Frame frame{.view = read_view(mjv_averageCamera(&scene.camera[0], &scene.camera[1]), grid)};
  for (const mjvLight& light : std::span(scene.lights).first(std::min(scene.nlight, kMostLights))) {
    frame.lights.push_back(read_light(light));
    if (light.castshadow != 0 && scene.flags[mjRND_SHADOW] != 0) {
      frame.lights.back().shadow = shadow_map_of(light, library.model(), frame.view);
    }
  }
  const std::span<const mjvGeom> geoms(scene.geoms, scene.ngeom);
  frame.items.reserve(geoms.size() + 2);
  FrameReader reader(frame, library);
  for (const mjvGeom& geom : geoms) {
    // robosuite hides sites by making their opacity negative. They still cast shadows.
    if (geom.rgba[3] <= 0 && scene.flags[mjRND_SHADOW] == 0) continue;
    // A simulation that has diverged still gets a picture.
    if (std::isfinite(length(Vec3::at(geom.pos) + upward_axis(geom)))) reader.add_geom(geom);
  }
  if (scene.flags[mjRND_SKYBOX] != 0) reader.add_sky(geoms);
  return frame;
}

Footprint::Footprint(const Item& item, const View& view, const Rect& window) {
  const Affine to_screen = view.to_screen * item.to_world;
  std::array<Vec3, 8> corners;
  for (int i = 0; i < 8; ++i) corners[i] = to_screen(item.box.corner(i));
  double left = window.right + 2;
  double right = window.left - 2;
  double bottom = window.top + 2;
  double top = window.bottom - 2;
  double nearest = 0;
  const auto include = [&](const Vec3& point) {
    const double inverse = 1 / point.z;
    left = std::min(left, point.x * inverse);
    right = std::max(right, point.x * inverse);
    bottom = std::min(bottom, point.y * inverse);
    top = std::max(top, point.y * inverse);
    nearest = std::max(nearest, inverse);
  };
  // The corners that are ahead, and the points where edges from them meet the near plane.
  for (int i = 0; i < 8; ++i) {
    const Vec3& from = corners[i];
    if (!(from.z >= view.near)) continue;
    include(from);
    for (const Vec3& to : {corners[i ^ 1], corners[i ^ 2], corners[i ^ 4]}) {
      if (to.z < view.near) include(from + ((from.z - view.near) / (from.z - to.z) * (to - from)));
    }
  }
  const auto cell = [](double at) {
    return static_cast<int>(std::floor(std::clamp(at, -2.0, 1e6)));
  };
  cells = Rect{cell(left), cell(bottom), cell(right), cell(top)}.within(window);
  depth = static_cast<float>(nearest * 1.001);
}

}  // namespace sinew::raster
