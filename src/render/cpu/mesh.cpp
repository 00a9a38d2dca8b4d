#include "render/cpu/mesh.h"

#include <algorithm>
#include <limits>

#include "render/cpu/geometry.h"

namespace sinew::raster {
namespace {

constexpr float kHuge = std::numeric_limits<float>::max();

/// A triangle as a point in six dimensions: its middle, then its normal.
struct Facet {
  std::array<float, 6> place;
  int triangle;
};

Facet facet_of(const Triangle& triangle, int index) {
  const auto point = [&](int corner) { return Vec3::at(triangle[corner].position.data()); };
  const auto [x, y, z] = ((1.0 / 3) * (point(0) + point(1) + point(2))).floats();
  const auto [nx, ny, nz] = unit(cross(point(1) - point(0), point(2) - point(0))).floats();
  return {{x, y, z, nx, ny, nz}, index};
}

/// The dimension in which `facets` are most spread out, judged by a sample of them.
int widest_dimension(std::span<const Facet> facets) {
  std::array<float, 6> low;
  std::array<float, 6> high;
  low.fill(kHuge);
  high.fill(-kHuge);
  for (std::size_t i = 0; i < facets.size(); i += 1 + (facets.size() / 128)) {
    for (int k = 0; k < 6; ++k) {
      low[k] = std::min(low[k], facets[i].place[k]);
      high[k] = std::max(high[k], facets[i].place[k]);
    }
  }
  for (int k = 0; k < 6; ++k) high[k] -= low[k];
  // Normals decide only the last few cuts, so that clusters stay compact.
  const bool by_normal = facets.size() <= std::size_t{8} * kClusterSize &&
                         *std::max_element(high.begin() + 3, high.end()) > 0.7F;
  const auto* first = high.data() + (by_normal ? 3 : 0);
  return std::max_element(first, first + 3) - high.data();
}

/// Reorders `facets` so that each run of `kClusterSize` is alike.
void sort_into_clusters(std::span<Facet> facets) {
  if (facets.size() <= kClusterSize) return;
  const int k = widest_dimension(facets);
  const std::size_t middle = ((facets.size() + kClusterSize - 1) / kClusterSize) / 2 * kClusterSize;
  std::ranges::nth_element(facets, facets.begin() + middle, {},
                           [k](const Facet& facet) { return facet.place[k]; });
  sort_into_clusters(facets.first(middle));
  sort_into_clusters(facets.subspan(middle));
}

void bound_positions(std::span<const Triangle> triangles, ClusterBounds& bounds, int lane) {
  std::array<float, 3> low{kHuge, kHuge, kHuge};
  std::array<float, 3> high{-kHuge, -kHuge, -kHuge};
  for (const Triangle& triangle : triangles) {
    for (const Corner& corner : triangle) {
      for (int k = 0; k < 3; ++k) {
        low[k] = std::min(low[k], corner.position[k]);
        high[k] = std::max(high[k], corner.position[k]);
      }
    }
  }
  const Vec3 centre = 0.5 * (Vec3::at(low.data()) + Vec3::at(high.data()));
  double farthest = 0;
  for (const Triangle& triangle : triangles) {
    for (const Corner& corner : triangle) {
      const Vec3 away = Vec3::at(corner.position.data()) - centre;
      farthest = std::max(farthest, dot(away, away));
    }
  }
  for (int k = 0; k < 3; ++k) {
    bounds.centre[k][lane] = centre.floats()[k];
    bounds.half[k][lane] = (high[k] - low[k]) / 2;
  }
  bounds.radius[lane] = std::sqrt(farthest);
}

void bound_normals(std::span<const Facet> facets, ClusterBounds& bounds, int lane) {
  Vec3 sum;
  for (const Facet& facet : facets) sum = sum + Vec3::at(&facet.place[3]);
  const Vec3 axis = unit(sum);
  double cosine = 1;
  for (const Facet& facet : facets) {
    const Vec3 normal = Vec3::at(&facet.place[3]);
    if (normal != Vec3{}) cosine = std::min(cosine, dot(axis, normal));
  }
  for (int k = 0; k < 3; ++k) bounds.axis[k][lane] = axis.floats()[k];
  bounds.sine[lane] = cosine > 0 ? std::sqrt(1 - (cosine * cosine)) + 1e-3 : 2;
}

}  // namespace

Mesh::Mesh(std::span<const Triangle> unordered)
    : clusters(static_cast<int>((unordered.size() + kClusterSize - 1) / kClusterSize)) {
  std::vector<Facet> facets;
  facets.reserve(unordered.size());
  for (const Triangle& triangle : unordered) facets.push_back(facet_of(triangle, facets.size()));
  sort_into_clusters(facets);

  triangles.reserve(facets.size());
  for (const Facet& facet : facets) triangles.push_back(unordered[facet.triangle]);

  packets.resize(std::size_t{kClusterSize / kLanes} * clusters);
  for (std::size_t i = 0; i < packets.size() * kLanes; ++i) {
    for (int corner = 0; corner < 3; ++corner) {
      const Corner& source = i < triangles.size() ? triangles[i][corner] : triangles.back()[0];
      for (int k = 0; k < 3; ++k) {
        packets[i / kLanes].corners[corner][k][i % kLanes] = source.position[k];
      }
    }
  }

  bounds.resize((clusters + kLanes - 1) / kLanes);
  for (int cluster = 0; cluster < clusters; ++cluster) {
    const std::size_t first = std::size_t{kClusterSize} * cluster;
    const std::size_t count = std::min<std::size_t>(kClusterSize, triangles.size() - first);
    bound_positions(std::span(triangles).subspan(first, count), bounds[cluster / kLanes],
                    cluster % kLanes);
    bound_normals(std::span(facets).subspan(first, count), bounds[cluster / kLanes],
                  cluster % kLanes);
  }
}

std::size_t Mesh::bytes() const {
  return std::span(triangles).size_bytes() + std::span(packets).size_bytes() +
         std::span(bounds).size_bytes();
}

}  // namespace sinew::raster
