#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "envs/libero/task.h"
#include "render/mujoco.h"

namespace sinew::libero {

/// What a fact can speak of: an object, a fixture or a region. Numbers index the model's arrays.
struct Entity {
  enum class Kind : std::uint8_t { kObject, kFixture, kRegion };

  std::string name;
  Kind kind = Kind::kObject;
  /// A region has that of its owner; one on the table or floor has none.
  const Category* category = nullptr;
  /// The root body of an object or fixture.
  int body = -1;
  /// The site of a region, whose half-size is the model's `site_size`.
  int site = -1;
  /// What a region is on, as a position in `Scene::entities`; -1 for the table or floor.
  int owner = -1;
  /// Where in `qpos` the hinges and slides are that Open, Close, Turnon and Turnoff look at: all of
  /// an object's or fixture's, and for a region those of the site's own body.
  std::vector<int> joint_qpos;
  /// Where in `qpos` an object's position and quaternion begin.
  int pose_qpos = -1;
  /// Drawn while `category->on` holds. It starts hidden, by a negative alpha.
  int glow_site = -1;
  /// The heights of its lowest and highest point over the body's origin, and its reach sideways,
  /// as its file declares them. They are rough.
  double bottom = 0;
  double top = 0;
  double radius = 0;
};

/// A fact whose arguments are positions in `Scene::entities`, or -1.
struct Condition {
  Predicate predicate = Predicate::kTrue;
  int subject = -1;
  int object = -1;
};

/// A compiled task, which all its simulations share. It never changes.
struct Scene {
  Task task;
  /// As LeRobot's after a reset, but for the fixtures' poses. Names are robosuite's:
  /// `robot0_joint1`, `robot0_right_hand`, `gripper0_grip_site`, `gripper0_finger_joint1`. The
  /// first 7 entries of `qpos` and `ctrl` are the arm's, and the next 2 the fingers'. Simulate an
  /// `EpisodeModel`. Successive tasks that differ only in their facts share one.
  std::shared_ptr<const mjModel> model;
  /// Objects, then fixtures, then regions.
  std::vector<Entity> entities;
  /// For each geom, the object or fixture that it makes contact for, as a position in `entities`,
  /// or -1. Only geoms of group 0 count.
  std::vector<int> geom_entity;
  /// All must hold. In `On` and `In` the subject is never a region, and in `In` the object always
  /// is.
  std::vector<Condition> goal;

  /// The position in `entities`, or -1.
  [[nodiscard]] int find(std::string_view name) const;
};

/// Compiles tasks on first use. Thread-safe: threads that want the same task wait for one
/// compilation. A scene is freed once nobody holds it, unless it is the latest to be compiled.
class SceneCache {
 public:
  SceneCache(LiberoAssets assets, std::vector<Task> tasks);
  ~SceneCache();
  SceneCache(const SceneCache&) = delete;
  SceneCache& operator=(const SceneCache&) = delete;

  [[nodiscard]] const std::vector<Task>& tasks() const;
  /// `task` is a position in `tasks()`.
  [[nodiscard]] std::shared_ptr<const Scene> get(std::size_t task) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sinew::libero
