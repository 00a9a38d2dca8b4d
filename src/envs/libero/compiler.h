#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "envs/libero/visual_mesh.h"
#include "render/mujoco.h"

namespace sinew::libero {

/// Compiles MJCF to the model that `compile_mjcf` gives, in a fraction of the time.
///
/// Nearly all of MuJoCo's time goes into meshes that are only drawn, and into PNG files. So it is
/// given stand-ins for those, and the real ones are read here, or taken from the model before. The
/// one difference is that such meshes get no polygons and no tree of bounding boxes, which only
/// collisions and `mj_ray` read. Files must have absolute paths. For one thread at a time.
class ModelCompiler {
 public:
  /// By file and scale. Null for those that are left to MuJoCo.
  using Meshes =
      std::map<std::pair<std::string, std::array<double, 3>>, std::shared_ptr<const VisualMesh>>;

  explicit ModelCompiler(int threads) : threads_(threads) {}

  /// The same text twice in a row gives the same model. A new one goes through `finish` first.
  std::shared_ptr<const mjModel> compile(const std::string& mjcf,
                                         const std::function<void(mjModel&)>& finish = {});

 private:
  int threads_;
  std::string latest_mjcf_;
  std::shared_ptr<const mjModel> latest_;
  Meshes meshes_;
};

}  // namespace sinew::libero
