#pragma once

#include <mujoco/mujoco.h>

#include <vector>

namespace sinew {

/// All that a picture needs of one moment of a simulation: the poses of geoms, sites, cameras and
/// lights, and the colours of geoms and sites. Taking one costs about a microsecond.
class Snapshot {
 public:
  /// `model` is the renderer's, or a shallow copy of it with other body poses or colours.
  void take(const mjModel& model, const mjData& data);

  /// Points those arrays of `model` and `data` at this object, for MuJoCo to read. Fails unless it
  /// was taken of a model like that one.
  void lend_to(mjModel& model, mjData& data) const;

 private:
  std::vector<mjtNum> poses_;
  std::vector<float> colours_;
};

}  // namespace sinew
