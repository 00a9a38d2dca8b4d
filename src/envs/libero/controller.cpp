#include "envs/libero/controller.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "envs/libero/poses.h"
#include "render/mujoco.h"

namespace sinew::libero {
namespace {

/// Both springs are critically damped.
constexpr double kGoalStiffness = 150;
constexpr double kPostureStiffness = 10;
/// The change of the gripper's command in one substep.
constexpr double kGripSpeed = 0.01;

Matrix3 rotation_from_vector(const Vector3& vector) {
  const double angle = norm(vector);
  std::array<double, 4> quaternion{1, 0, 0, 0};
  if (angle > 0) mju_axisAngle2Quat(quaternion.data(), (1 / angle * vector).values.data(), angle);
  Matrix3 rotation;
  mju_quat2Mat(rotation.values.data(), quaternion.data());
  return rotation;
}

Vector3 rotation_error(const Matrix3& present, const Matrix3& goal) {
  Vector3 sum;
  for (int axis = 0; axis < 3; ++axis) sum = sum + cross(present.column(axis), goal.column(axis));
  return 0.5 * sum;
}

template <int Size>
Matrix<Size, 1> spring(double stiffness, const Matrix<Size, 1>& error,
                       const Matrix<Size, 1>& speed) {
  return stiffness * error - 2 * std::sqrt(stiffness) * speed;
}

}  // namespace

RobotParts::RobotParts(const mjModel& model)
    : grip_site(mujoco_id(model, mjOBJ_SITE, "gripper0_grip_site")),
      hand_body(mujoco_id(model, mjOBJ_BODY, "robot0_right_hand")) {
  bool is_panda = model.nu == kArmJoints + kFingers;
  for (int i = 0; is_panda && i < model.nu; ++i) {
    is_panda = model.actuator_trnid[2 * i] == i &&
               model.jnt_type[i] == (i < kArmJoints ? mjJNT_HINGE : mjJNT_SLIDE) &&
               (i >= kArmJoints || model.dof_parentid[i] == i - 1);
  }
  if (!is_panda) {
    fail(
        "The robot is not an arm of {} hinges with {} sliding fingers, each driven by one "
        "actuator. Use robosuite 1.4's files for the Panda, and objects without actuators.",
        kArmJoints, kFingers);
  }
}

Controller::Controller(const mjModel& model, mjData& data, const RobotParts& parts)
    : model_(&model), grip_site_(parts.grip_site) {
  measure(data);
  home_ = arm_.angles;
  goal_position_ = arm_.position;
  goal_rotation_ = arm_.rotation;
}

void Controller::start_step(std::span<const float, kActionSize> action, ControlMode mode,
                            mjData& data) {
  if (!std::exchange(measured_, false)) measure(data);
  Vector3 shift{{action[0], action[1], action[2]}};
  Vector3 turn{{action[3], action[4], action[5]}};
  if (mode == ControlMode::kAbsolute) {
    goal_position_ = shift;
    goal_rotation_ = rotation_from_vector(turn);
  } else {
    for (double& value : shift.values) value = kMaxShift * std::clamp(value, -1.0, 1.0);
    for (double& value : turn.values) value = kMaxTurn * std::clamp(value, -1.0, 1.0);
    goal_position_ = arm_.position + shift;
    // Without any turn the last goal stays, and the hand is pulled back to it.
    if (dot(turn, turn) > 0) goal_rotation_ = rotation_from_vector(turn) * arm_.rotation;
  }
  grip_direction_ = action[6] > 0 ? 1 : action[6] < 0 ? -1 : 0;
  drive_arm(data);
  drive_fingers(data);
}

void Controller::continue_step(mjData& data) {
  measure(data);
  drive_arm(data);
  drive_fingers(data);
}

void Controller::measure(mjData& data) {
  locate_site(*model_, data, grip_site_);
  arm_.position = Vector3::read(data.site_xpos, grip_site_);
  arm_.rotation = Matrix3::read(data.site_xmat, grip_site_);
  arm_.angles = JointVector::read(data.qpos);
  arm_.speeds = JointVector::read(data.qvel);
  for (int joint = 0; joint < kArmJoints; ++joint) {
    const Vector3 axis = Vector3::read(data.xaxis, joint);
    const Vector3 sweep = cross(axis, arm_.position - Vector3::read(data.xanchor, joint));
    for (int i = 0; i < 3; ++i) {
      arm_.jacobian(i, joint) = sweep[i];
      arm_.jacobian(3 + i, joint) = axis[i];
    }
    // A row of MuJoCo's inertia runs from the diagonal back along the chain.
    const double* row = data.qM + model_->dof_Madr[joint];
    for (int other = 0; other <= joint; ++other) {
      arm_.inertia(joint, other) = arm_.inertia(other, joint) = row[joint - other];
    }
  }
}

void Controller::drive_arm(mjData& data) const {
  const Matrix<6, 1> twist = arm_.jacobian * arm_.speeds;
  const Vector3 pull =
      spring(kGoalStiffness, goal_position_ - arm_.position, twist.block<3, 1>(0, 0));
  const Vector3 turn = spring(kGoalStiffness, rotation_error(arm_.rotation, goal_rotation_),
                              twist.block<3, 1>(3, 0));

  // The inverse of the inertia that is felt at the grip. Translation and rotation are treated as
  // if they did not couple.
  const Matrix<kArmJoints, 6> transposed = arm_.jacobian.transposed();
  const Matrix<6, 6> mobility = arm_.jacobian * solve(arm_.inertia, transposed);
  const Vector3 force = solve(mobility.block<3, 3>(0, 0), pull);
  const Vector3 moment = solve(mobility.block<3, 3>(3, 3), turn);
  const Matrix<6, 1> wrench{{force[0], force[1], force[2], moment[0], moment[1], moment[2]}};

  // The pull towards the home posture, less the part of it that would move the grip.
  const JointVector posture = spring(kPostureStiffness, home_ - arm_.angles, arm_.speeds);
  const Matrix<6, 1> felt = solve(mobility, arm_.jacobian * posture);
  const JointVector torque = transposed * (wrench - felt) + arm_.inertia * posture;
  for (int joint = 0; joint < kArmJoints; ++joint) {
    const double* range = model_->actuator_ctrlrange + 2 * joint;
    data.ctrl[joint] = std::clamp(torque[joint] + data.qfrc_bias[joint], range[0], range[1]);
  }
}

void Controller::drive_fingers(mjData& data) {
  grip_ = std::clamp(grip_ + kGripSpeed * grip_direction_, -1.0, 1.0);
  for (int finger = 0; finger < kFingers; ++finger) {
    const double* range = model_->actuator_ctrlrange + 2 * (kArmJoints + finger);
    const double command = finger == 0 ? -grip_ : grip_;
    data.ctrl[kArmJoints + finger] =
        0.5 * (range[1] + range[0]) + 0.5 * (range[1] - range[0]) * command;
  }
}

}  // namespace sinew::libero
