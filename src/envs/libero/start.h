#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "envs/libero/scene.h"

namespace sinew::libero {

/// The arm's joints and the two fingers as a reset leaves them.
inline constexpr std::array<double, 7> kHomePose{0,          -1.61037389e-01,   0, -2.44459747, 0,
                                                 2.22675220, 0.7853981633974483};
inline constexpr std::array<double, 2> kHomeFingers{0.020833, -0.020833};

/// One simulation's view of a scene's model. It owns the few arrays that change from episode to
/// episode, which are `body_pos`, `body_quat` and `site_rgba`, and the plain members such as `opt`.
/// Every other array, meshes and textures included, is the scene's and must not be written.
class EpisodeModel {
 public:
  explicit EpisodeModel(std::shared_ptr<const Scene> scene);
  EpisodeModel(const EpisodeModel&) = delete;
  EpisodeModel& operator=(const EpisodeModel&) = delete;
  ~EpisodeModel() = default;

  [[nodiscard]] const Scene& scene() const { return *scene_; }
  [[nodiscard]] mjModel& model() { return model_; }
  [[nodiscard]] const mjModel& model() const { return model_; }

  /// Begins an episode as LIBERO's `reset` and `set_init_state` do, whatever came before. It clears
  /// `data` and samples the fixtures' poses from `seed`. If the task has stored states, time,
  /// `qpos` and `qvel` are those of number `episode`, modulo their count. Otherwise the robot is at
  /// home, and joints and objects are sampled too. The caller then runs `mj_forward` or `mj_step1`.
  void start(std::uint64_t seed, std::int64_t episode, mjData& data);

 private:
  std::shared_ptr<const Scene> scene_;
  mjModel model_;
  std::vector<mjtNum> body_pos_;
  std::vector<mjtNum> body_quat_;
  std::vector<float> site_rgba_;
};

}  // namespace sinew::libero
