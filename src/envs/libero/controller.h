#pragma once

#include <mujoco/mujoco.h>

#include <array>
#include <cstdint>
#include <span>

#include "envs/libero/matrix.h"

namespace sinew::libero {

inline constexpr int kArmJoints = 7;
inline constexpr int kFingers = 2;
inline constexpr int kActionSize = 7;
/// What an input of 1 moves the goal by, in metres and radians.
inline constexpr double kMaxShift = 0.05;
inline constexpr double kMaxTurn = 0.5;

/// Where the Panda's parts are in a compiled model. Its joints and actuators come first, the arm's
/// before the fingers'.
struct RobotParts {
  explicit RobotParts(const mjModel& model);

  /// The point between the fingertips, which the controller moves.
  int grip_site;
  /// The body whose rotation is observed.
  int hand_body;
};

enum class ControlMode : std::uint8_t { kRelative, kAbsolute };

/// robosuite 1.4's OSC_POSE controller and its Panda gripper. Every call that takes `data` needs
/// its position and velocity stages computed.
class Controller {
 public:
  /// `data` holds the home pose, which stays the arm's preferred posture.
  Controller(const mjModel& model, mjData& data, const RobotParts& parts);

  /// Sets `data.ctrl` for one substep. A control step's first substep also takes its `action`.
  void start_step(std::span<const float, kActionSize> action, ControlMode mode, mjData& data);
  void continue_step(mjData& data);

 private:
  using JointVector = Matrix<kArmJoints, 1>;

  struct Arm {
    Vector3 position;
    Matrix3 rotation;
    /// Three rows of translation, then three of rotation.
    Matrix<6, kArmJoints> jacobian;
    Matrix<kArmJoints, kArmJoints> inertia;
    JointVector angles;
    JointVector speeds;
  };

  void measure(mjData& data);
  void drive_arm(mjData& data) const;
  void drive_fingers(mjData& data);

  const mjModel* model_;
  int grip_site_;
  Arm arm_;
  JointVector home_;
  Vector3 goal_position_;
  Matrix3 goal_rotation_;
  /// From -1, open, to 1, shut; and the sign of its change.
  double grip_ = 0;
  int grip_direction_ = 0;
  /// robosuite measures the arm when it makes the controller, and not again before the first
  /// substep, although an init state has moved the arm since. That shifts every start.
  bool measured_ = true;
};

}  // namespace sinew::libero
