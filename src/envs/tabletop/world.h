#pragma once

#include <array>

#include "envs/tabletop/scene.h"
#include "render/mujoco.h"

namespace sinew::tabletop {

struct WorldState {
  /// The point between the fingertips.
  Point hand;
  /// The gap between the fingers.
  double opening = 0;
  std::array<Point, kCubeCount> cubes;
  /// The cube that both fingers touch, or -1.
  int held = -1;
};

struct Placement {
  Point hand;
  std::array<Point, kCubeCount> cubes;
  std::array<double, kCubeCount> cube_yaws{};
};

/// The physics of the scene. Cubes move only by contact, and are held only by friction.
class World {
 public:
  /// `model` is the compiled `scene_text`, and must outlive this object.
  explicit World(const mjModel& model);

  /// Puts everything at rest, with the fingers open.
  void place(const Placement& placement);
  /// Drives the hand towards `goal`, within its reach, and the fingers open or shut.
  void drive(const Point& goal, bool grip, double seconds);

  [[nodiscard]] const WorldState& state() const { return state_; }
  /// Whether the hand touches anything.
  [[nodiscard]] bool hand_touches() const;
  [[nodiscard]] mjData& data() { return *data_; }

 private:
  void read_state();
  [[nodiscard]] bool touch(int body, int other_body) const;

  const mjModel* model_;
  MujocoData data_;
  int hand_body_;
  std::array<int, 2> finger_bodies_;
  std::array<int, kCubeCount> cube_bodies_{};
  WorldState state_;
};

}  // namespace sinew::tabletop
