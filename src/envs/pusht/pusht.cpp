#include "envs/pusht/pusht.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <vector>

#include "base/error.h"
#include "envs/pusht/painter.h"
#include "envs/pusht/world.h"

namespace sinew {
namespace pusht {
namespace {

constexpr const char* kImage = "observation.image";
constexpr const char* kKeypoints = "observation.environment_state";
constexpr int kImageSide = 96;
constexpr double kSuccessCoverage = 0.95;

at::Tensor float_tensor(std::span<const double> values) {
  at::Tensor tensor = at::empty({std::ssize(values)}, at::kFloat);
  std::ranges::copy(values, tensor.mutable_data_ptr<float>());
  return tensor;
}

at::Tensor keypoints(const Block& block) {
  std::array<double, 16> values{};
  std::size_t count = 0;
  for (const Rectangle& part : block) {
    for (const Vec corner : part.corners) {
      values[count++] = corner.x;
      values[count++] = corner.y;
    }
  }
  return float_tensor(values);
}

/// The pusher's place, and if `whole` the block's place and angle too.
at::Tensor state(const World& world, bool whole) {
  constexpr double kTurn = 2 * std::numbers::pi;
  const double angle = std::fmod(world.block_angle(), kTurn);
  const std::array values{world.pusher().x, world.pusher().y, world.block_origin().x,
                          world.block_origin().y, angle < 0 ? angle + kTurn : angle};
  return float_tensor(std::span(values).first(whole ? values.size() : 2));
}

class PushtEnv final : public Env {
 public:
  explicit PushtEnv(const PushtOptions& options) : options_(&options) {}

  void reset(const EpisodeStart& start) override {
    world_ = World(draw_start(start.seed));
    target_.reset();
  }

  StepResult step(std::span<const float> action) override {
    target_ = {action[0], action[1]};
    world_.step(*target_);
    const double covered = coverage(world_.block());
    const bool success = covered > kSuccessCoverage;
    return {.reward = std::min(covered / kSuccessCoverage, 1.0),
            .success = success,
            .terminated = success};
  }

  /// gym-pusht names no task, so LeRobot tells a policy nothing.
  [[nodiscard]] std::string instruction() const override { return {}; }

  at::Tensor observe(std::string_view name) override {
    if (name == kState) return state(world_, /*whole=*/options_->obs_type == "state");
    if (name == kKeypoints) return keypoints(world_.block());
    if (name != kImage) fail("pusht has no observation named '{}'.", name);
    if (!camera_) camera_.emplace(kImageSide, kImageSide);
    return camera_->paint(world_);
  }

  at::Tensor spectate() override {
    if (!spectator_) {
      spectator_.emplace(options_->visualization_height, options_->visualization_width);
    }
    return spectator_->paint(world_, target_);
  }

  [[nodiscard]] Json outcome() const override { return {{"coverage", coverage(world_.block())}}; }

 private:
  const PushtOptions* options_;
  World world_{Start()};
  std::optional<Vec> target_;
  std::optional<Painter> camera_;
  std::optional<Painter> spectator_;
};

Features observations(const std::string& type) {
  const Feature image{.name = kImage, .dtype = "image", .shape = {kImageSide, kImageSide, 3}};
  const Feature pusher{.name = kState, .shape = {2}, .names = {"x", "y"}};
  if (type == "pixels_agent_pos") return {image, pusher};
  if (type == "pixels") return {image};
  if (type == "environment_state_agent_pos") return {pusher, {.name = kKeypoints, .shape = {16}}};
  return {{.name = kState, .shape = {5}, .names = {"x", "y", "block_x", "block_y", "block_angle"}}};
}

class Pusht final : public Simulator {
 public:
  explicit Pusht(const PushtOptions& options)
      : options_(options),
        spec_{.type = "pusht",
              .observations = observations(options.obs_type),
              .action = {.name = kAction, .shape = {2}, .names = {"x", "y"}},
              .action_range = {.low = 0, .high = 512},
              .fps = PushtOptions::kFps,
              .tasks = {{.group = "pusht", .id = 0, .max_steps = options.episode_length}},
              .protocol = {{"task", "PushT-v0"},
                           {"obs_type", options.obs_type},
                           {"engine", "built in, as gym-pusht 0.1.8 on pymunk 6.11"},
                           {"renderer", "built in, as pygame 2.6"}}} {}

  [[nodiscard]] const EnvSpec& spec() const override { return spec_; }

  [[nodiscard]] std::unique_ptr<Env> make_env() const override {
    return std::make_unique<PushtEnv>(options_);
  }

 private:
  PushtOptions options_;
  EnvSpec spec_;
};

}  // namespace
}  // namespace pusht

void PushtOptions::describe(Options& options) {
  options.add("episode_length", episode_length, "the most steps in an episode")
      .at_least(1)
      .at_most(100'000);
  options.add("obs_type", obs_type, "what the policy is given")
      .one_of({"pixels_agent_pos", "environment_state_agent_pos", "pixels", "state"});
  options.add("visualization_height", visualization_height, "of the view in videos, in pixels")
      .at_least(16)
      .at_most(2048);
  options.add("visualization_width", visualization_width, "of the view in videos, in pixels")
      .at_least(16)
      .at_most(2048);
  for (const char* name : {"observation_height", "observation_width"}) {
    options.unused(name, "a policy's picture of pusht is 96x96, in LeRobot too");
  }
  options.unused("assets", "pusht needs no files");
  options.unused("renderer", "pusht is flat, and always drawn in the same way");
  options.fixed("task", "PushT-v0", "pusht has one task, PushT-v0");
  options.fixed("fps", kFps, "pusht takes 10 actions a second");
  options.fixed("render_mode", "rgb_array", "pusht is drawn without a window");
}

std::unique_ptr<Simulator> make_pusht(const PushtOptions& options) {
  return std::make_unique<pusht::Pusht>(options);
}

}  // namespace sinew
