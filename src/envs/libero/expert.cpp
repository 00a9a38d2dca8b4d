#include "envs/libero/expert.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "envs/libero/poses.h"

namespace sinew::libero {
namespace {

constexpr Vector3 kEast{{1, 0, 0}};
constexpr Vector3 kNorth{{0, 1, 0}};
constexpr Vector3 kUp{{0, 0, 1}};

/// An error of this size, in metres and radians, gets a full input. A step then removes 40% of it.
constexpr double kFullShiftError = 0.03;
constexpr double kFullTurnError = 0.3;
/// How far below an object's top it is grasped. The palm is 3 cm above the grip site, and the
/// fingertips are 1 cm below it.
constexpr double kGraspDepth = 0.022;
constexpr double kLowestGrasp = 0.011;
/// The height at which fingertips and loads pass over the groceries and the basket's rim.
constexpr double kClearHeight = 0.175;
/// The fingers open to 8 cm.
constexpr double kWidestGrasp = 0.07;
/// Along the line of the fingers and across it, with room to spare.
constexpr double kPalmHalfWidth = 0.115;
constexpr double kPalmHalfDepth = 0.045;

double ramp(double value, double zero_at, double one_at) {
  return std::clamp((value - zero_at) / (one_at - zero_at), 0.0, 1.0);
}

double ground_length(const Vector3& offset) { return std::hypot(offset[0], offset[1]); }

/// The space that an object's colliding geoms take.
class Outline {
 public:
  Outline(const World& world, int entity) {
    const Scene& scene = world.scene();
    for (int geom = 0; geom < scene.model->ngeom; ++geom) {
      if (scene.geom_entity[geom] == entity) boxes_.emplace_back(*scene.model, world.data(), geom);
    }
  }

  [[nodiscard]] double farthest(const Vector3& direction) const {
    double most = std::numeric_limits<double>::lowest();
    for (const BoundingBox& box : boxes_) {
      most = std::max(most, dot(box.centre, direction) + box.reach(direction));
    }
    return most;
  }
  [[nodiscard]] double width(const Vector3& direction) const {
    return farthest(direction) + farthest(-1 * direction);
  }
  [[nodiscard]] double top() const { return farthest(kUp); }
  [[nodiscard]] double bottom() const { return -farthest(-1 * kUp); }
  /// Above the middle, at that height.
  [[nodiscard]] Vector3 middle(double height) const {
    return {{farthest(kEast) - width(kEast) / 2, farthest(kNorth) - width(kNorth) / 2, height}};
  }

 private:
  std::vector<BoundingBox> boxes_;
};

struct Intent {
  Vector3 shift;
  /// The level direction along which the fingers should close.
  Vector3 across = kNorth;
  bool grip = false;
};

bool both_fingers_touch(const World& world, int entity) {
  const mjModel& model = *world.scene().model;
  std::array<bool, kFingers> touches{};
  for (const GeomPair& pair : world.physics().touching()) {
    for (int side = 0; side < 2; ++side) {
      if (world.scene().geom_entity[pair[side]] != entity) continue;
      const int part = model.body_weldid[model.geom_bodyid[pair[1 - side]]];
      for (int finger = 0; finger < kFingers; ++finger) {
        if (part == model.jnt_bodyid[kArmJoints + finger]) touches[finger] = true;
      }
    }
  }
  return touches[0] && touches[1];
}

/// The direction of the home pose, unless the object lies so that another is clearly better.
Vector3 closing_direction(const Outline& object, const Matrix3& object_axes) {
  const auto cost = [&](const Vector3& direction) {
    const double width = object.width(direction);
    return width + (width > kWidestGrasp ? 1 : 0) + 0.02 * std::acos(std::min(direction[1], 1.0));
  };
  Vector3 best = kNorth;
  for (int i = 0; i < 3; ++i) {
    const Vector3 level{{object_axes(0, i), object_axes(1, i), 0}};
    if (norm(level) < 0.7) continue;
    // Half a turn is the same grasp. The bias keeps an object at a right angle from flipping it.
    const Vector3 direction = (level[1] + 0.3 * level[0] < 0 ? -1 : 1) / norm(level) * level;
    if (cost(direction) < cost(best)) best = direction;
  }
  return best;
}

/// Near the top of the object and at its middle, or as far along it as keeps the palm off a taller
/// neighbour.
Vector3 grasp_point(const World& world, const Outline& object, const Vector3& across) {
  const Vector3 middle =
      object.middle(std::max(object.top() - kGraspDepth, object.bottom() + kLowestGrasp));
  const Vector3 along = cross(across, kUp);
  double slide = 0;
  for (int entity = 0; entity < std::ssize(world.scene().entities); ++entity) {
    const Outline other(world, entity);
    if (other.top() < object.top() + 0.005) continue;
    const Vector3 offset = other.middle(middle[2]) - middle;
    if (std::abs(dot(offset, across)) - other.width(across) / 2 > kPalmHalfWidth) continue;
    const double overlap = kPalmHalfDepth + other.width(along) / 2 - std::abs(dot(offset, along));
    slide -= std::copysign(std::max(overlap, 0.0), dot(offset, along));
  }
  const double room = std::max(object.width(along) / 2 - 0.018, 0.0);
  return middle + std::clamp(slide, -room, room) * along;
}

Intent fetch(const World& world, const Outline& object, const Vector3& hand, int body) {
  const mjData& data = world.data();
  const Vector3 across = closing_direction(object, Matrix3::read(data.xmat, body));
  const Vector3 grasp = grasp_point(world, object, across);
  Intent intent{.shift = grasp - hand, .across = across};
  const double distance = ground_length(intent.shift);
  const double opening = data.qpos[kArmJoints] - data.qpos[kArmJoints + 1];
  const bool open = opening > kWidestGrasp + 0.006;
  // Fingers that have begun to shut go on, unless they meet with nothing between them.
  const double tolerance = open ? 0.01 : 0.018;
  intent.grip = distance < tolerance && std::abs(intent.shift[2]) < tolerance && opening > 0.006;
  if (intent.grip) return intent;

  // A funnel: the nearer the hand is to being above the object, the lower it may go.
  const double above = object.top() + 0.025;
  const double cruise = std::max(above, kClearHeight);
  const bool fits = opening > std::min(object.width(intent.across) + 0.008, kWidestGrasp);
  const double height = grasp[2] + (above - grasp[2]) * (fits ? ramp(distance, 0.008, 0.02) : 1) +
                        (cruise - above) * ramp(distance, 0.02, 0.08);
  intent.shift[2] = height - hand[2];
  const double free_to_move = ramp(intent.shift[2], 0.04, 0.01);
  for (int i = 0; i < 2; ++i) intent.shift[i] *= free_to_move;
  return intent;
}

Intent carry(const Outline& object, const Vector3& to_goal) {
  const double distance = ground_length(to_goal);
  const double height = kClearHeight - 0.1 * ramp(distance, 0.045, 0.015);
  // It rises straight until it is nearly clear of its neighbours.
  const double speed = ramp(object.bottom(), height - 0.11, height - 0.02);
  const double scale = speed * std::min(1.0, kFullShiftError / std::max(distance, 1e-9));
  return {.shift = {{scale * to_goal[0], scale * to_goal[1], height - object.bottom()}},
          .grip = true};
}

std::array<float, kActionSize> action_for(const World& world, Intent intent) {
  const double level = std::max(std::abs(intent.shift[0]), std::abs(intent.shift[1]));
  for (int i = 0; i < 2; ++i) intent.shift[i] /= std::max(level / kFullShiftError, 1.0);

  // The site's x runs between the fingers, and its z along them.
  const Matrix3 axes = Matrix3::read(world.data().site_xmat, world.robot().grip_site);
  const Vector3 down = -1 * kUp;
  const Vector3 turn = 0.5 * (cross(axes.column(0), intent.across) + cross(axes.column(2), down) +
                              cross(axes.column(1), cross(down, intent.across)));
  std::array<float, kActionSize> action{};
  for (int i = 0; i < 3; ++i) {
    action[i] = static_cast<float>(std::clamp(intent.shift[i] / kFullShiftError, -1.0, 1.0));
    action[3 + i] = static_cast<float>(std::clamp(turn[i] / kFullTurnError, -0.5, 0.5));
  }
  action[6] = intent.grip ? 1 : -1;
  return action;
}

Vector3 grip_position(const World& world) {
  return Vector3::read(world.data().site_xpos, world.robot().grip_site);
}

}  // namespace

bool suits_expert(const Scene& scene) {
  return scene.goal.size() == 1 && scene.goal[0].predicate == Predicate::kIn &&
         scene.entities[scene.goal[0].object].owner >= 0;
}

std::array<float, kActionSize> expert_action(const World& world) {
  const Scene& scene = world.scene();
  const Condition& goal = scene.goal.front();
  const Entity& region = scene.entities[goal.object];
  const Outline object(world, goal.subject);
  const Vector3 to_goal = Vector3::read(world.data().site_xpos, region.site) - object.middle(0);
  if (ground_length(to_goal) < 0.03 && object.bottom() < Outline(world, region.owner).top()) {
    return action_for(world, {.shift = {{to_goal[0], to_goal[1], -0.01}}, .grip = false});
  }
  if (both_fingers_touch(world, goal.subject)) return action_for(world, carry(object, to_goal));
  return action_for(world,
                    fetch(world, object, grip_position(world), scene.entities[goal.subject].body));
}

void wander(World& world, Random& random) {
  constexpr int kSteps = 25;
  const Outline object(world, world.scene().goal.front().subject);
  const Vector3 miss{{random.uniform(-0.05, 0.05), random.uniform(-0.05, 0.05), 0}};
  const Vector3 target = object.middle(object.top() + random.uniform(0.025, 0.12)) + miss;
  const bool shut = random.uniform() < 0.3;
  for (int step = 0; step < kSteps; ++step) {
    Vector3 shift = target - grip_position(world);
    shift[2] += std::max(kClearHeight - target[2], 0.0) * ramp(ground_length(shift), 0.01, 0.05);
    world.step(action_for(world, {.shift = shift, .grip = shut}), ControlMode::kRelative);
  }
}

}  // namespace sinew::libero
