#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "envs/libero/controller.h"
#include "envs/libero/physics.h"
#include "envs/libero/start.h"
#include "render/snapshot.h"

namespace sinew::libero {

inline constexpr int kStateSize = 8;

struct WorldSettings {
  int fps = 20;
  ControlMode control_mode = ControlMode::kRelative;
  Engine engine = Engine::kFast;
};

/// One simulation of one task, stepped and observed as robosuite and LeRobot do it.
class World {
 public:
  World(std::shared_ptr<const Scene> scene, const WorldSettings& settings);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World() = default;

  /// Starts an episode and lets things settle. Nothing of earlier episodes remains.
  void reset(std::uint64_t seed, std::int64_t episode);
  /// Does nothing after a fault.
  void step(std::span<const float, kActionSize> action) { step(action, settings_.control_mode); }
  void step(std::span<const float, kActionSize> action, ControlMode mode);

  /// Why the simulation cannot go on, or empty.
  [[nodiscard]] const std::string& fault() const { return fault_; }
  /// For each of the goal's conditions, whether it holds.
  [[nodiscard]] std::vector<bool> progress() const;

  /// The grip's position, the hand's rotation vector and the two fingers' positions. This and the
  /// snapshot are from the substep that robosuite observes, which need not be the last.
  [[nodiscard]] const std::array<float, kStateSize>& state() const { return state_; }
  [[nodiscard]] const Snapshot& snapshot() const { return snapshot_; }

  [[nodiscard]] const Scene& scene() const { return episode_.scene(); }
  [[nodiscard]] const RobotParts& robot() const { return robot_; }
  [[nodiscard]] const Physics& physics() const { return physics_; }
  /// With the poses of everything, as they were before the last substep.
  [[nodiscard]] const mjData& data() const { return *data_; }

 private:
  void make_controller();
  void run_substeps(std::span<const float, kActionSize> action, ControlMode mode);
  /// Advances robosuite's clock of observations by a substep. Returns whether one is due.
  bool tick();
  void observe();
  void light_burners();

  WorldSettings settings_;
  EpisodeModel episode_;
  RobotParts robot_;
  MujocoData data_;
  Physics physics_;
  std::optional<Controller> controller_;
  std::string fault_;
  double clock_ = 0;
  bool observed_in_period_ = false;
  std::array<float, kStateSize> state_{};
  Snapshot snapshot_;
};

}  // namespace sinew::libero
