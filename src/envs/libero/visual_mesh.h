#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/files.h"

namespace sinew::libero {

/// A mesh as MuJoCo compiles it, without what only collisions and rays need.
struct VisualMesh {
  /// Around the centre of mass, along the axes of inertia.
  std::vector<float> vertices;
  std::vector<float> normals;
  /// May be empty.
  std::vector<float> texcoords;
  /// Three indices for each face into each of the above.
  std::vector<int> faces;
  std::vector<int> face_normals;
  std::vector<int> face_texcoords;

  /// The frame of `vertices` in that of the file, and their bounds.
  std::array<double, 3> position{};
  std::array<double, 4> quaternion{};
  std::array<double, 3> low{};
  std::array<double, 3> high{};
};

/// Reads an MSH or OBJ file of triangles with normals, under a positive scale. Returns nothing for
/// any other file, a damaged one included: MuJoCo reads that, or says what is wrong with it.
/// Fails on an OBJ that ends within a line or before any face, which MuJoCo would accept.
std::optional<VisualMesh> read_visual_mesh(const fs::path& file,
                                           const std::array<double, 3>& scale);

}  // namespace sinew::libero
