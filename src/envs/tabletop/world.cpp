#include "envs/tabletop/world.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace sinew::tabletop {
namespace {

/// The servos' targets reach the goal in this share of a step, and the arm settles in the rest.
constexpr double kRampShare = 0.4;

}  // namespace

World::World(const mjModel& model)
    : model_(&model),
      data_(mj_makeData(&model)),
      hand_body_(mujoco_id(model, mjOBJ_BODY, "hand")),
      finger_bodies_{mujoco_id(model, mjOBJ_BODY, "left_finger"),
                     mujoco_id(model, mjOBJ_BODY, "right_finger")} {
  for (int cube = 0; cube < kCubeCount; ++cube) {
    cube_bodies_[cube] = mujoco_id(model, mjOBJ_BODY, std::string(kColours[cube]));
  }
}

void World::place(const Placement& placement) {
  mj_resetData(model_, data_.get());
  std::ranges::copy(arm_angles(placement.hand), data_->qpos);
  std::fill_n(data_->qpos + kArmJoints, 2, kMaxOpening / 2);
  for (int cube = 0; cube < kCubeCount; ++cube) {
    const auto [x, y, z] = placement.cubes[cube];
    const double half_yaw = placement.cube_yaws[cube] / 2;
    const std::array pose{x, y, z, std::cos(half_yaw), 0.0, 0.0, std::sin(half_yaw)};
    const int joint = model_->body_jntadr[cube_bodies_[cube]];
    std::ranges::copy(pose, data_->qpos + model_->jnt_qposadr[joint]);
  }
  read_state();
}

void World::drive(const Point& goal, bool grip, double seconds) {
  const std::array<double, kArmJoints> to =
      arm_angles({.x = std::clamp(goal.x, kReachLow.x, kReachHigh.x),
                  .y = std::clamp(goal.y, kReachLow.y, kReachHigh.y),
                  .z = std::clamp(goal.z, kReachLow.z, kReachHigh.z)});
  std::array<double, kArmJoints> from{};
  std::copy_n(data_->qpos, kArmJoints, from.begin());
  std::fill_n(data_->ctrl + kArmJoints, 2, grip ? 0 : kMaxOpening / 2);

  const double steps = std::round(seconds / model_->opt.timestep);
  for (int step = 1; step <= steps; ++step) {
    const double share = std::min(1.0, step / (kRampShare * steps));
    for (int joint = 0; joint < kArmJoints; ++joint) {
      data_->ctrl[joint] = std::lerp(from[joint], to[joint], share);
    }
    mj_step(model_, data_.get());
  }
  read_state();
}

bool World::hand_touches() const {
  return std::ranges::any_of(std::span(data_->contact, data_->ncon), [&](const mjContact& contact) {
    return std::ranges::any_of(contact.geom, [&](int geom) {
      return model_->body_rootid[model_->geom_bodyid[geom]] == model_->body_rootid[hand_body_];
    });
  });
}

bool World::touch(int body, int other_body) const {
  return std::ranges::any_of(std::span(data_->contact, data_->ncon), [&](const mjContact& contact) {
    return std::minmax(model_->geom_bodyid[contact.geom[0]],
                       model_->geom_bodyid[contact.geom[1]]) == std::minmax(body, other_body);
  });
}

void World::read_state() {
  // A step leaves poses and contacts as they were before its integration.
  mj_kinematics(model_, data_.get());
  mj_comPos(model_, data_.get());
  mj_camlight(model_, data_.get());
  mj_collision(model_, data_.get());

  const auto position = [&](std::ptrdiff_t body) {
    const mjtNum* xyz = data_->xpos + (3 * body);
    return Point{.x = xyz[0], .y = xyz[1], .z = xyz[2]};
  };
  state_.hand = position(hand_body_);
  state_.opening = data_->qpos[kArmJoints] + data_->qpos[kArmJoints + 1];
  state_.held = -1;
  for (int cube = 0; cube < kCubeCount; ++cube) {
    const int body = cube_bodies_[cube];
    state_.cubes[cube] = position(body);
    if (touch(body, finger_bodies_[0]) && touch(body, finger_bodies_[1])) state_.held = cube;
  }
}

}  // namespace sinew::tabletop
