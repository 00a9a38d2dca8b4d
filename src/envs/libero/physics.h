#pragma once

#include <mujoco/mujoco.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "envs/libero/collider.h"
#include "envs/libero/solver.h"

namespace sinew::libero {

enum class Engine : std::uint8_t {
  /// MuJoCo's stages as robosuite runs them.
  kMujoco,
  /// The same equations with less work: see `Collider`, `IslandSolver` and `Physics`.
  kFast,
};

using GeomPair = std::array<int, 2>;

/// `mj_step` in two halves, without sensors. The fast engine also lets things sleep: a kinematic
/// tree without actuators that has come to rest, to a nanometre a second, is held still and costs
/// nothing until something that moves touches it.
class Physics {
 public:
  /// The arrays of `model`, and `data`, must outlive this object. A model with features that the
  /// fast engine lacks, such as tendons, gets MuJoCo's.
  Physics(const mjModel& model, mjData& data, Engine engine);
  Physics(const Physics&) = delete;
  Physics& operator=(const Physics&) = delete;
  ~Physics() = default;

  /// Call it after setting the state from outside.
  void restart();

  /// Computes the poses of bodies, inertia, contacts and bias forces from `qpos` and `qvel`.
  void prepare();
  /// Applies `ctrl` for one time step. Poses and contacts stay those from before it. Returns what
  /// is wrong if the simulation has diverged, after which it needs a new state, and else nothing.
  [[nodiscard]] std::string_view advance();

  /// Computes the poses of geoms, sites, cameras and lights, which `prepare` may leave out.
  void locate_all();
  /// The geoms of every contact, those of sleepers included.
  [[nodiscard]] std::vector<GeomPair> touching() const;
  [[nodiscard]] int sleeper_count() const;

 private:
  struct Tree {
    int first_dof = 0;
    int dof_count = 0;
    bool driven = false;
    bool asleep = false;
    /// For how many time steps it has been at rest.
    int calm_steps = 0;
  };

  /// Null for a geom that is fixed to the world.
  [[nodiscard]] Tree* tree_of(int geom);
  void find_contacts();
  void put_to_sleep();
  void note_sleepers();

  /// Shallow copies. In the second there are no geoms and sites for kinematics to place, and
  /// whatever is still has no mass, so that its air drag is not computed.
  mjModel model_;
  mjModel skeleton_;
  mjData* data_;
  /// Empty in MuJoCo's engine.
  std::optional<Collider> collider_;
  std::optional<IslandSolver> solver_;
  std::vector<Tree> trees_;
  std::vector<std::uint8_t> body_moves_;
  std::vector<double> moving_mass_;
  std::vector<GeomPair> resting_contacts_;
};

}  // namespace sinew::libero
