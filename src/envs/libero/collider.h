#pragma once

#include <mujoco/mujoco.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "envs/libero/matrix.h"

namespace sinew::libero {

/// Finds the contacts that `mj_collision` finds, with MuJoCo's own routine for each pair of geoms,
/// but does not search anew in every substep. It adds up how far each body has travelled, and
/// leaves a pair alone until the two together have covered the gap last measured between them.
class Collider {
 public:
  /// `model` must outlive this object, and have no flexes, explicit pairs or overrides.
  explicit Collider(const mjModel& model);

  /// Call it when bodies have jumped, as in a reset.
  void forget();

  /// Replaces `data`'s contacts. It needs the poses of bodies, and computes those of the geoms that
  /// it looks at. Pairs of bodies of which neither is `moving` are left out.
  void collide(mjData& data, std::span<const std::uint8_t> moving);

 private:
  /// A body with geoms that can collide.
  struct Solid {
    int body = 0;
    std::vector<int> geoms;
    /// A sphere around the geoms, in the body's frame. Infinite around a plane.
    Vector3 centre;
    double radius = 0;
    /// At least how far any of its points has moved, summed over substeps.
    double travel = 0;
    Vector3 last_centre;
    Matrix<4, 1> last_rotation;
  };

  struct SolidPair {
    int first = 0;
    int second = 0;
    /// The sum of the two travels up to which they cannot touch.
    double clear_until = 0;
    /// The same for each pair of their geoms. Empty until the two come close.
    std::vector<double> geoms_clear_until;
  };

  void add_solid(int body);
  [[nodiscard]] bool may_touch(int first_body, int second_body) const;
  void track(Solid& solid, const mjData& data) const;
  void examine(SolidPair& pair, mjData& data);
  /// Adds the contacts of two geoms. Returns a distance that they are apart at least, or 0.
  double examine_geoms(int first, int second, mjData& data);

  const mjModel* model_;
  std::vector<Solid> solids_;
  std::vector<SolidPair> pairs_;
  /// Counts calls of `collide`, and for each geom the call that last placed it.
  std::int64_t round_ = 0;
  std::vector<std::int64_t> located_in_;
  std::vector<mjContact> found_;
};

}  // namespace sinew::libero
