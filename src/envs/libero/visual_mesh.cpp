#include "envs/libero/visual_mesh.h"

#include <mujoco/mujoco.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/error.h"
#include "base/text.h"
#include "envs/libero/matrix.h"

namespace sinew::libero {
namespace {

template <class T>
void take_array(std::string_view& bytes, std::size_t count, std::vector<T>& into) {
  into.resize(count);
  bytes.copy(reinterpret_cast<char*>(into.data()), count * sizeof(T));
  bytes.remove_prefix(count * sizeof(T));
}

/// Four counts, then vertices, normals, texture coordinates and faces.
bool read_msh(std::string_view bytes, VisualMesh& mesh) {
  std::vector<std::uint32_t> counts;
  if (bytes.size() < 16) return false;
  take_array(bytes, 4, counts);
  const std::size_t vertices = counts[0];
  const std::size_t texcoords = counts[2];
  const std::size_t faces = counts[3];
  if (counts[1] != vertices || (texcoords != 0 && texcoords != vertices) ||
      bytes.size() != 4 * (6 * vertices + 2 * texcoords + 3 * faces)) {
    return false;
  }
  take_array(bytes, 3 * vertices, mesh.vertices);
  take_array(bytes, 3 * vertices, mesh.normals);
  take_array(bytes, 2 * texcoords, mesh.texcoords);
  take_array(bytes, 3 * faces, mesh.faces);
  mesh.face_normals = mesh.faces;
  if (texcoords != 0) mesh.face_texcoords = mesh.faces;
  return true;
}

/// Reads one object of triangles, each corner being "vertex/texcoord/normal".
class ObjReader {
 public:
  ObjReader(std::string_view bytes, VisualMesh& mesh)
      : next_(bytes.data()), end_(bytes.data() + bytes.size()), mesh_(mesh) {}

  bool read() {
    while (next_ != end_) {
      if (!read_line()) return false;
      next_ = std::find(next_, end_, '\n');
      if (next_ != end_) ++next_;
    }
    for (std::size_t i = 1; i < mesh_.texcoords.size(); i += 2) {
      mesh_.texcoords[i] = 1 - mesh_.texcoords[i];
    }
    return true;
  }

  /// After `read`, which gave `is_read`: whether the bytes ran out within a line, or before any
  /// face.
  [[nodiscard]] bool is_cut_short(bool is_read) const {
    if (std::find(next_, end_, '\n') != end_) return false;
    return mesh_.faces.empty() ||
           (!is_read && (next_ == end_ || std::string_view(next_, end_) == "-"));
  }

 private:
  bool take(std::string_view text) {
    if (!std::string_view(next_, end_).starts_with(text)) return false;
    next_ += text.size();
    return true;
  }

  void skip_spaces() {
    while (next_ != end_ && *next_ == ' ') ++next_;
  }

  template <class T>
  bool take_number(T& value) {
    skip_spaces();
    const auto [end, error] = std::from_chars(next_, end_, value);
    next_ = end;
    return error == std::errc();
  }

  bool take_floats(int count, std::vector<float>& into) {
    for (int i = 0; i < count; ++i) {
      if (!take_number(into.emplace_back())) return false;
    }
    return true;
  }

  bool read_line() {
    if (take("v ")) return take_floats(3, mesh_.vertices);
    if (take("vn ")) return take_floats(3, mesh_.normals);
    if (take("vt ")) return take_floats(2, mesh_.texcoords);
    if (take("f ")) return read_triangle();
    if (take("o ") || take("g ")) return mesh_.faces.empty();
    return take("#") || take("mtllib ") || take("usemtl ") || take("s ") || is_at_line_end();
  }

  bool take_index(std::vector<int>& into) {
    int index = 0;
    if (!take_number(index) || index < 1) return false;
    into.push_back(index - 1);
    return true;
  }

  bool read_triangle() {
    for (int corner = 0; corner < 3; ++corner) {
      if (!take_index(mesh_.faces) || !take("/") || !take_index(mesh_.face_texcoords) ||
          !take("/") || !take_index(mesh_.face_normals)) {
        return false;
      }
    }
    skip_spaces();
    return next_ == end_ || is_at_line_end();
  }

  [[nodiscard]] bool is_at_line_end() const { return *next_ == '\n' || *next_ == '\r'; }

  const char* next_;
  const char* end_;
  VisualMesh& mesh_;
};

/// MuJoCo would draw what there is of a truncated file, and the policy see half an object.
bool read_obj(std::string_view bytes, const fs::path& file, VisualMesh& mesh) {
  ObjReader reader(bytes, mesh);
  const bool is_read = reader.read();
  if (!bytes.ends_with('\n') && reader.is_cut_short(is_read)) {
    fail("{} is cut short. Download or copy it again.", file);
  }
  return is_read;
}

bool is_well_formed(const VisualMesh& mesh) {
  const auto within = [](const std::vector<int>& indices, std::size_t count) {
    return std::ranges::all_of(indices,
                               [&](int index) { return static_cast<unsigned>(index) < count; });
  };
  return mesh.vertices.size() >= 12 && within(mesh.faces, mesh.vertices.size() / 3) &&
         within(mesh.face_normals, mesh.normals.size() / 3) &&
         within(mesh.face_texcoords, mesh.texcoords.size() / 2) &&
         std::ranges::all_of(mesh.vertices, [](float value) { return std::isfinite(value); });
}

struct MeshFace {
  std::array<Vector3, 3> corners;
  Vector3 centre;
  /// As long as twice the area.
  Vector3 normal;

  [[nodiscard]] double area() const { return norm(normal) / 2; }
  /// Of the tetrahedron that it spans with `apex`. MuJoCo counts those that face inwards too.
  [[nodiscard]] double volume(const Vector3& apex) const {
    return std::abs(dot(centre - apex, normal)) / 6;
  }
};

template <class Visit>
void for_each_face(const std::vector<Vector3>& points, const std::vector<int>& faces, Visit visit) {
  for (std::size_t i = 0; i < faces.size(); i += 3) {
    const Vector3& a = points[faces[i]];
    const Vector3& b = points[faces[i + 1]];
    const Vector3& c = points[faces[i + 2]];
    visit(MeshFace{{a, b, c},
                   {{(a[0] + b[0] + c[0]) / 3, (a[1] + b[1] + c[1]) / 3, (a[2] + b[2] + c[2]) / 3}},
                   cross(b - a, c - a)});
  }
}

/// Of the tetrahedra between each face and the surface's centroid. Nothing if they have no volume.
std::optional<Vector3> centre_of_mass(const std::vector<Vector3>& points,
                                      const std::vector<int>& faces) {
  Vector3 apex{};
  double area = 0;
  for_each_face(points, faces, [&](const MeshFace& face) {
    const double weight = face.area();
    area += weight;
    apex = apex + weight * face.centre;
  });
  if (area < mjMINVAL) return std::nullopt;
  for (double& value : apex.values) value /= area;

  Vector3 centre{};
  double volume = 0;
  for_each_face(points, faces, [&](const MeshFace& face) {
    const double weight = face.volume(apex);
    volume += weight;
    for (int k = 0; k < 3; ++k) centre[k] += weight * (3 * face.centre[k] + apex[k]) / 4;
  });
  if (volume < mjMINVAL) return std::nullopt;
  for (double& value : centre.values) value /= volume;
  return centre;
}

/// Of the tetrahedra between each face and the origin.
std::array<double, 4> axes_of_inertia(const std::vector<Vector3>& points,
                                      const std::vector<int>& faces) {
  std::array<double, 9> moments{};
  for_each_face(points, faces, [&](const MeshFace& face) {
    const double weight = face.volume({}) / 20;
    const auto& [a, b, c] = face.corners;
    for (int i = 0; i < 3; ++i) {
      for (int j = 0; j < 3; ++j) {
        moments[3 * i + j] += weight * (a[i] * a[j] + b[i] * b[j] + c[i] * c[j] +
                                        9 * (face.centre[i] * face.centre[j]));
      }
    }
  });
  const double trace = moments[0] + moments[4] + moments[8];
  std::array<double, 9> inertia{};
  for (std::size_t k = 0; k < inertia.size(); ++k)
    inertia[k] = (k % 4 == 0 ? trace : 0) - moments[k];
  std::array<double, 3> values{};
  std::array<double, 9> vectors{};
  std::array<double, 4> quaternion{};
  mju_eig3(values.data(), vectors.data(), quaternion.data(), inertia.data());
  return quaternion;
}

/// MuJoCo scales normals as it does points, and rounds after each step.
Vector3 scaled_normal(const float* normal, const std::array<double, 3>& scale) {
  const auto x = static_cast<float>(normal[0] * scale[0]);
  const auto y = static_cast<float>(normal[1] * scale[1]);
  const auto z = static_cast<float>(normal[2] * scale[2]);
  const float squared = x * x + y * y + z * z;
  if (squared <= mjMINVAL) return {{0, 0, 1}};
  const float factor = 1 / std::sqrt(squared);
  return {{x * factor, y * factor, z * factor}};
}

bool move_to_inertial_frame(VisualMesh& mesh, const std::array<double, 3>& scale) {
  std::vector<Vector3> points(mesh.vertices.size() / 3);
  for (std::size_t i = 0; i < points.size(); ++i) {
    for (int k = 0; k < 3; ++k) points[i][k] = mesh.vertices[3 * i + k] * scale[k];
  }
  const std::optional<Vector3> centre = centre_of_mass(points, mesh.faces);
  if (!centre) return false;
  for (Vector3& point : points) point = point - *centre;
  mesh.position = centre->values;
  mesh.quaternion = axes_of_inertia(points, mesh.faces);

  Matrix3 rotation;
  mju_quat2Mat(rotation.values.data(), mesh.quaternion.data());
  const std::array axes{rotation.column(0), rotation.column(1), rotation.column(2)};
  mesh.low.fill(mjMAXVAL);
  mesh.high.fill(-mjMAXVAL);
  for (std::size_t i = 0; i < points.size(); ++i) {
    for (int k = 0; k < 3; ++k) {
      const double value = dot(axes[k], points[i]);
      mesh.vertices[3 * i + k] = static_cast<float>(value);
      mesh.low[k] = std::min(mesh.low[k], value);
      mesh.high[k] = std::max(mesh.high[k], value);
    }
  }
  for (std::size_t i = 0; i < mesh.normals.size(); i += 3) {
    const Vector3 normal = scaled_normal(&mesh.normals[i], scale);
    for (int k = 0; k < 3; ++k) mesh.normals[i + k] = static_cast<float>(dot(axes[k], normal));
  }
  return true;
}

}  // namespace

std::optional<VisualMesh> read_visual_mesh(const fs::path& file,
                                           const std::array<double, 3>& scale) {
  const std::string extension = lower_case(file.extension().string());
  if ((extension != ".msh" && extension != ".obj") || std::ranges::min(scale) <= 0)
    return std::nullopt;
  const MappedFile mapped(file);
  VisualMesh mesh;
  const bool is_read =
      extension == ".msh" ? read_msh(mapped.bytes(), mesh) : read_obj(mapped.bytes(), file, mesh);
  if (!is_read || !is_well_formed(mesh) || !move_to_inertial_frame(mesh, scale))
    return std::nullopt;
  return mesh;
}

}  // namespace sinew::libero
