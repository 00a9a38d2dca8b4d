#include "render/cpu/shapes.h"

#include <functional>
#include <numbers>

namespace sinew::raster {
namespace {

Corner make_corner(const Vec3& position, const Vec3& normal) {
  return {.position = position.floats(), .normal = normal.floats()};
}

/// Collects grids of four-sided faces.
class Tessellator {
 public:
  explicit Tessellator(const mjModel& model)
      : slices_(std::max(model.vis.quality.numslices, 3)),
        stacks_(std::max(model.vis.quality.numstacks, 2)),
        quads_(std::max(model.vis.quality.numquads, 1)) {}

  /// Seen from the front, the first index of `corner` runs right and the second up. With a `side`
  /// of -1 that is the back.
  void grid(int columns, int rows, int side, const std::function<Corner(int, int)>& corner) {
    for (int y = 0; y < rows; ++y) {
      for (int x = 0; x < columns; ++x) {
        std::array quad{corner(x, y), corner(x + 1, y), corner(x + 1, y + 1), corner(x, y + 1)};
        if (side < 0) std::ranges::reverse(quad);
        // OpenGL leaves the diagonal to the driver. This is Mesa's.
        add({quad[0], quad[1], quad[3]});
        add({quad[1], quad[2], quad[3]});
      }
    }
  }

  void box() {
    for (const int side : {1, -1}) {
      const double s = side;
      const auto at = [&](int line) { return (2.0 * line / quads_) - 1; };
      grid(quads_, quads_, side,
           [&](int x, int y) { return make_corner({at(x), at(y), s}, {0, 0, s}); });
      grid(quads_, quads_, side,
           [&](int x, int y) { return make_corner({s, at(x), at(y)}, {s, 0, 0}); });
      grid(quads_, quads_, side,
           [&](int x, int y) { return make_corner({at(x), -s, at(y)}, {0, -s, 0}); });
    }
  }

  void dome(int side, double centre_height) {
    const int rings = stacks_ / 2;
    grid(slices_, rings, side, [&](int slice, int ring) {
      const double angle = std::numbers::pi / 2 * ring / rings;
      const Vec3 normal = ((ring == rings ? 0 : std::cos(angle)) * around(slice)) +
                          Vec3{0, 0, side * std::sin(angle)};
      return make_corner(normal + Vec3{0, 0, centre_height}, normal);
    });
  }

  void lid(int side) {
    const int rings = stacks_ / 2;
    const Vec3 normal{0, 0, static_cast<double>(side)};
    grid(slices_, rings, side, [&](int slice, int ring) {
      return make_corner(((1 - (1.0 * ring / rings)) * around(slice)) + normal, normal);
    });
  }

  void tube() {
    grid(slices_, stacks_, 1, [&](int slice, int stack) {
      return make_corner(around(slice) + Vec3{0, 0, (2.0 * stack / stacks_) - 1}, around(slice));
    });
  }

  /// A cone whose foot is drawn in by `ratio`, opaque at the height of the horizon.
  void haze(double ratio) {
    const std::array heights{0.0, ratio / (1 + ratio), 1.0};
    grid(slices_, 2, 1, [&](int slice, int ring) {
      const double height = heights[ring];
      Corner corner =
          make_corner(((1 - (ratio * (1 - height))) * around(slice)) + Vec3{0, 0, height}, {});
      corner.uv[0] = ring == 1 ? 1 : 0;
      return corner;
    });
  }

  std::vector<Triangle> take() { return std::move(triangles_); }

 private:
  [[nodiscard]] Vec3 around(int slice) const {
    const double angle = 2 * std::numbers::pi * (slice % slices_) / slices_;
    return {std::cos(angle), std::sin(angle), 0};
  }

  void add(const Triangle& triangle) {
    for (int i = 0; i < 3; ++i) {
      if (triangle[i].position == triangle[(i + 1) % 3].position) return;
    }
    triangles_.push_back(triangle);
  }

  int slices_;
  int stacks_;
  int quads_;
  std::vector<Triangle> triangles_;
};

/// Where a plane's grid lines cross one of its axes.
std::vector<double> plane_lines(const mjModel& model, int geom, int axis) {
  constexpr int kMost = mjMAXPLANEGRID;
  std::vector<double> lines;
  const double half = model.geom_size[(3 * geom) + axis];
  if (half > 0) {
    // Whole cells about the middle, and what is left over at both ends.
    const double step = std::max(model.geom_size[(3 * geom) + 2], half / (kMost - 2));
    const int cells = static_cast<int>(half / step) / 2 * 2;
    lines.push_back(-half);
    for (int i = 0; i <= cells; ++i) lines.push_back(((2 * i) - cells) * step);
    lines.push_back(half);
    return lines;
  }
  // An endless plane reaches past the sky, wherever in a tile of its texture the camera is.
  const double reach = 2.1 * model.vis.map.zfar * model.stat.extent;
  const int material = model.geom_matid[geom];
  const double repeats = material >= 0 ? model.mat_texrepeat[(2 * material) + axis] : 0;
  const double width = reach + (2 * (repeats > 0 ? 2 / repeats : reach / (kMost - 2)));
  for (int i = 0; i <= kMost; ++i) lines.push_back(width * ((1.0 * i / kMost) - 0.5));
  return lines;
}

std::vector<Triangle> mesh_triangles(const mjModel& model, int mesh) {
  const float* positions = model.mesh_vert + (std::ptrdiff_t{3} * model.mesh_vertadr[mesh]);
  const float* normals = model.mesh_normal + (std::ptrdiff_t{3} * model.mesh_normaladr[mesh]);
  const std::ptrdiff_t first_uv = model.mesh_texcoordadr[mesh];
  std::vector<Triangle> triangles(model.mesh_facenum[mesh]);
  std::ptrdiff_t at = std::ptrdiff_t{3} * model.mesh_faceadr[mesh];
  for (Triangle& triangle : triangles) {
    for (Corner& corner : triangle) {
      std::copy_n(positions + (3 * model.mesh_face[at]), 3, corner.position.data());
      std::copy_n(normals + (3 * model.mesh_facenormal[at]), 3, corner.normal.data());
      if (first_uv >= 0) {
        std::copy_n(model.mesh_texcoord + (2 * (first_uv + model.mesh_facetexcoord[at])), 2,
                    corner.uv.data());
      }
      ++at;
    }
    if (first_uv >= 0) continue;
    // Without texture coordinates, MuJoCo keeps creases sharp.
    const auto point = [&](int corner) { return Vec3::at(triangle[corner].position.data()); };
    const Vec3 face = unit(cross(point(1) - point(0), point(2) - point(0)));
    for (Corner& corner : triangle) {
      if (dot(Vec3::at(corner.normal.data()), face) < 0.8) corner.normal = face.floats();
    }
  }
  return triangles;
}

Box mesh_box(const mjModel& model, int mesh) {
  const float* point = model.mesh_vert + (std::ptrdiff_t{3} * model.mesh_vertadr[mesh]);
  std::array<float, 3> low{point[0], point[1], point[2]};
  std::array<float, 3> high = low;
  for (int i = 0; i < model.mesh_vertnum[mesh]; ++i, point += 3) {
    for (int k = 0; k < 3; ++k) {
      low[k] = std::min(low[k], point[k]);
      high[k] = std::max(high[k], point[k]);
    }
  }
  return {.centre = 0.5 * (Vec3::at(high.data()) + Vec3::at(low.data())),
          .half = 0.5 * (Vec3::at(high.data()) - Vec3::at(low.data()))};
}

}  // namespace

std::vector<Triangle> triangulate(const mjModel& model, const Shape& shape) {
  Tessellator faces(model);
  switch (shape.kind) {
    case Shape::Kind::kBox:
      faces.box();
      break;
    case Shape::Kind::kSphere:
      faces.dome(1, 0);
      faces.dome(-1, 0);
      break;
    case Shape::Kind::kCylinder:
      faces.lid(-1);
      faces.tube();
      faces.lid(1);
      break;
    case Shape::Kind::kTube:
      faces.tube();
      break;
    case Shape::Kind::kUpperCap:
      faces.dome(1, 1);
      break;
    case Shape::Kind::kLowerCap:
      faces.dome(-1, -1);
      break;
    case Shape::Kind::kHaze:
      faces.haze(model.vis.map.haze);
      break;
    case Shape::Kind::kPlane: {
      const std::vector<double> xs = plane_lines(model, shape.index, 0);
      const std::vector<double> ys = plane_lines(model, shape.index, 1);
      faces.grid(xs.size() - 1, ys.size() - 1, 1,
                 [&](int x, int y) { return make_corner({xs[x], ys[y], 0}, {0, 0, 1}); });
      break;
    }
    case Shape::Kind::kMesh:
      return mesh_triangles(model, shape.index);
  }
  return faces.take();
}

Box bounding_box(const mjModel& model, const Shape& shape) {
  switch (shape.kind) {
    case Shape::Kind::kUpperCap:
      return {.centre = {0, 0, 1.5}, .half = {1, 1, 0.5}};
    case Shape::Kind::kLowerCap:
      return {.centre = {0, 0, -1.5}, .half = {1, 1, 0.5}};
    case Shape::Kind::kPlane:
      return {.half = {plane_lines(model, shape.index, 0).back(),
                       plane_lines(model, shape.index, 1).back(), 0}};
    case Shape::Kind::kMesh:
      return mesh_box(model, shape.index);
    default:
      return {.half = {1, 1, 1}};
  }
}

}  // namespace sinew::raster
