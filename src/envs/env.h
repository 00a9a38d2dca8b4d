#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "batch/features.h"

namespace sinew {

/// One task of a benchmark, named as in LeRobot's `eval_info.json`.
struct EnvTask {
  std::string group;
  std::int64_t id = 0;
  /// An episode that has not ended by itself is cut off after this many steps.
  std::int64_t max_steps = 0;
  /// What the policy is told, where that is the same in every episode. Otherwise empty.
  std::string instruction;
};

/// The values of an action that make sense, the same for each of them.
struct ActionRange {
  double low = -1;
  double high = 1;
};

/// What a simulator gives and takes.
struct EnvSpec {
  /// "tabletop".
  std::string type;
  /// As a policy gets them, before normalisation. Cameras have the dtype "image".
  Features observations;
  Feature action;
  ActionRange action_range;
  /// Whether the action's last value is 1 to close a gripper and -1 to open it.
  bool last_action_closes_gripper = false;
  /// Control steps per simulated second.
  int fps = 0;
  /// Frames per second of its videos, if they are to have fewer than one for each step.
  std::optional<int> video_fps;
  std::vector<EnvTask> tasks;
  /// Whether every one of `tasks` has a scripted expert.
  bool has_expert = false;
  /// Where the benchmark's protocol says: the actions of a chunk that are executed, and the
  /// episodes for each task. The user's own flags win.
  std::optional<std::int64_t> actions_per_call;
  std::optional<std::int64_t> episodes_per_task;
  /// What `sinew record` uses with the expert, unless told otherwise.
  double expert_action_noise = 0;
  double expert_varied_starts = 0;
  /// Whatever else a score depends on: the task's settings and version, the engine, the renderer.
  Json protocol = Json::object();
};

/// Decides an episode's first state. Nothing else does: not the thread, nor the episodes before.
struct EpisodeStart {
  /// A position in `EnvSpec::tasks`.
  std::size_t task = 0;
  /// The episode's number within its task.
  std::int64_t episode = 0;
  std::uint64_t seed = 0;
  /// For demonstrations: start from the kind of state that a policy's mistakes lead to.
  bool varied = false;
};

struct StepResult {
  double reward = 0;
  bool success = false;
  /// Whether the task is over, well or badly. The step limit is the caller's to apply.
  bool terminated = false;
  /// Why the simulation cannot go on, such as that it diverged; empty if all is well. The episode
  /// then counts as failed, and the next `reset` leaves no trace of it.
  std::string fault;
};

/// One running simulation. Any thread may use it, but only one at a time.
class Env {
 public:
  Env() = default;
  Env(const Env&) = delete;
  Env& operator=(const Env&) = delete;
  virtual ~Env() = default;

  virtual void reset(const EpisodeStart& start) = 0;
  /// `action` holds as many finite values as `EnvSpec::action` says.
  virtual StepResult step(std::span<const float> action) = 0;

  /// What the policy is told in this episode.
  [[nodiscard]] virtual std::string instruction() const = 0;
  /// The present value of one of `EnvSpec::observations`, in new memory: uint8 [height, width, 3]
  /// or float32. A camera is drawn only here, so frames that nobody asks for cost nothing.
  virtual at::Tensor observe(std::string_view name) = 0;
  /// A view for people, uint8 [height, width, 3], of a size that the simulator chooses. Undefined
  /// where the cameras show enough: a video is then made of them alone.
  virtual at::Tensor spectate() = 0;
  /// What has happened beyond success and reward, as an object for the episode's row of results.
  [[nodiscard]] virtual Json outcome() const = 0;
  /// What the scripted expert would do now. Empty unless `EnvSpec::has_expert`.
  [[nodiscard]] virtual std::vector<float> expert_action() const { return {}; }
};

class VectorEnv;
struct VectorEnvRequest;

/// What the simulations of one type share, such as models and drawing contexts. Thread-safe.
class Simulator {
 public:
  Simulator() = default;
  Simulator(const Simulator&) = delete;
  Simulator& operator=(const Simulator&) = delete;
  virtual ~Simulator() = default;

  [[nodiscard]] virtual const EnvSpec& spec() const = 0;
  /// A simulation that awaits its first `reset`. It must not outlive this object.
  [[nodiscard]] virtual std::unique_ptr<Env> make_env() const = 0;
  /// Many simulations, for reinforcement learning. It must not outlive this object. Unless a
  /// simulator has a faster way, they are those of `make_env`, stepped on the host.
  [[nodiscard]] virtual std::unique_ptr<VectorEnv> make_vector_env(
      const VectorEnvRequest& request) const;
};

}  // namespace sinew
