#pragma once

#include <mujoco/mujoco.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "render/mujoco.h"

namespace sinew::aloha {

/// An arm has six joints and then two fingers. The left arm's come first in `qpos` and `ctrl`.
inline constexpr int kArmJoints = 6;
inline constexpr int kArmWidth = kArmJoints + 2;
inline constexpr int kSuccessReward = 4;

enum class Goal : std::uint8_t { kTransferCube, kInsertion };

/// One of the two tasks, with its compiled scene. All simulations share it.
class Task {
 public:
  /// `folder` holds gym-aloha's XML and mesh files.
  Task(Goal goal, const fs::path& folder);

  [[nodiscard]] const mjModel& model() const { return *model_; }
  /// gym-aloha's, which LeRobot gives a policy as its instruction.
  [[nodiscard]] std::string_view name() const;

  /// The positions of all joints, the objects' included, after `reset(seed=seed)`.
  [[nodiscard]] std::vector<double> start(std::uint64_t seed) const;
  /// The highest stage, from 0 to kSuccessReward, that the contacts in `data` show.
  [[nodiscard]] int reward(const mjData& data) const;

 private:
  /// The geoms that rewards depend on. The object is the cube or the peg.
  enum Role : std::uint8_t {
    kOther,
    kTable,
    kLeftHand,
    kRightHand,
    kObject,
    kSocket,
    kPin,
    kRoles
  };

  void assign(Role role, const char* geom);

  Goal goal_;
  MujocoModel model_;
  /// For each geom.
  std::vector<Role> roles_;
};

}  // namespace sinew::aloha
