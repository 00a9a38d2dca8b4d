#include "envs/hover/hover.h"

#include <ATen/ATen.h>

#include <cmath>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "envs/hover/expert.h"
#include "envs/hover/flight_log.h"
#include "envs/hover/painter.h"
#include "envs/hover/scalar.h"
#include "envs/hover/swarm.h"

namespace sinew {
namespace hover {
namespace {

/// Raised by any change that alters an episode.
constexpr int kTaskVersion = 1;

EnvSpec spec_for(const HoverOptions& options) {
  return {.type = "hover",
          .observations = {{.name = kState,
                            .shape = {kObservationSize},
                            .names = {"target_x", "target_y", "target_z", "quat_w", "quat_x",
                                      "quat_y", "quat_z", "velocity_x", "velocity_y", "velocity_z",
                                      "spin_x", "spin_y", "spin_z", "previous_rotor_0",
                                      "previous_rotor_1", "previous_rotor_2", "previous_rotor_3"}}},
          .action = {.name = kAction,
                     .shape = {kActionSize},
                     .names = {"rotor_0", "rotor_1", "rotor_2", "rotor_3"}},
          .fps = kFps,
          .video_fps = 60,
          .tasks = {{.group = "hover", .id = 0, .max_steps = options.episode_length}},
          .has_expert = true,
          .protocol = {{"task", "hover"},
                       {"task_version", kTaskVersion},
                       {"engine", "built in, as genesis-world 0.4.5"},
                       {"target", options.target ? Json(*options.target) : Json()},
                       {"motor_lag_s", options.motor_lag_s},
                       {"action_delay", options.action_delay},
                       {"drag", options.drag},
                       {"sensor_noise", options.sensor_noise},
                       {"mass_spread", options.mass_spread}}};
}

class Hover final : public Simulator {
 public:
  explicit Hover(const HoverOptions& options)
      : options_(options), settings_(options.settings()), spec_(spec_for(options)) {}

  [[nodiscard]] const EnvSpec& spec() const override { return spec_; }
  [[nodiscard]] std::unique_ptr<Env> make_env() const override;

  [[nodiscard]] std::unique_ptr<VectorEnv> make_vector_env(
      const VectorEnvRequest& request) const override {
    return request.device.is_cpu() ? make_host_swarm(settings_, request)
                                   : make_tensor_swarm(settings_, request);
  }

  [[nodiscard]] const Settings& settings() const { return settings_; }

  [[nodiscard]] at::Tensor paint(View view) const {
    std::call_once(has_painter_, [&] {
      painter_.emplace(options_.visualization_height, options_.visualization_width);
    });
    if (!options_.visualize_target) view.target.reset();
    return painter_->paint(view);
  }

 private:
  HoverOptions options_;
  Settings settings_;
  EnvSpec spec_;
  mutable std::once_flag has_painter_;
  mutable std::optional<Painter> painter_;
};

/// With a seed, it starts as drone 0 of a `VectorEnv` with that seed does.
class HoverEnv final : public Env {
 public:
  explicit HoverEnv(const Hover& simulator)
      : simulator_(&simulator), drone_(scalar::first_drone(simulator.settings(), 0, 0)) {}

  void reset(const EpisodeStart& start) override {
    drone_ = scalar::first_drone(simulator_->settings(), start.seed, 0);
    log_ = FlightLog(drone_);
  }

  StepResult step(std::span<const float> action) override {
    const scalar::Events events =
        fly(drone_, {action[0], action[1], action[2], action[3]}, simulator_->settings());
    if (events.faulted) return {.fault = "the drone's state is NaN or infinite"};
    log_.add(drone_, events.crashed);
    // Only the last step can tell that there was no crash.
    return {.reward = events.reward,
            .success = events.ended && !events.crashed && drone_.targets_reached > 0,
            .terminated = events.crashed};
  }

  [[nodiscard]] std::string instruction() const override { return {}; }

  at::Tensor observe(std::string_view name) override {
    if (name != kState) fail("hover has no observation named '{}'.", name);
    at::Tensor values = at::empty({kObservationSize}, at::kFloat);
    std::ranges::copy(observation_of(drone_, simulator_->settings()),
                      values.mutable_data_ptr<float>());
    return values;
  }

  at::Tensor spectate() override { return simulator_->paint(log_.view()); }

  [[nodiscard]] Json outcome() const override { return log_.outcome(); }

  [[nodiscard]] std::vector<float> expert_action() const override {
    const scalar::Action action = expert_action_for(drone_);
    return {action.begin(), action.end()};
  }

 private:
  const Hover* simulator_;
  scalar::Drone drone_;
  FlightLog log_{drone_};
};

std::unique_ptr<Env> Hover::make_env() const { return std::make_unique<HoverEnv>(*this); }

}  // namespace
}  // namespace hover

void HoverOptions::describe(Options& options) {
  options.add("episode_length", episode_length, "the most steps in an episode")
      .at_least(1)
      .at_most(1e6);
  options.add("target", target,
              "[x,y,z] in metres: each episode's first target; by default random");
  options.add("motor_lag_s", motor_lag_s, "the time constant with which a rotor changes speed")
      .at_least(0)
      .at_most(1);
  options.add("action_delay", action_delay, "steps of 10 ms until an action reaches the motors")
      .at_least(0)
      .at_most(hover::kLongestDelay);
  options.add("drag", drag, "the air's force against the drone's velocity, in N per m/s")
      .at_least(0)
      .at_most(1);
  options
      .add("sensor_noise", sensor_noise,
           "the standard deviation of noise in what is observed, in the observation's own units")
      .at_least(0)
      .at_most(1);
  options
      .add("mass_spread", mass_spread,
           "each episode's mass is drawn from within this share above or below 27 g")
      .at_least(0)
      .at_most(0.5);
  options.add("visualization_height", visualization_height, "of the view in videos, in pixels")
      .at_least(16)
      .at_most(2048);
  options.add("visualization_width", visualization_width, "of the view in videos, in pixels")
      .at_least(16)
      .at_most(2048);
  options.add("visualize_target", visualize_target, "draw the target in videos");
  options.unused("assets", "hover needs no files");
  options.unused("renderer", "hover is always drawn on the CPU");
  options.fixed("task", "hover", "hover has one task");
  options.fixed("fps", hover::kFps, "hover takes 100 actions a second");
}

hover::Settings HoverOptions::settings() const {
  using hover::kLeash;
  hover::Settings result{
      .episode_length = static_cast<float>(episode_length),
      .motor_response =
          motor_lag_s > 0 ? static_cast<float>(-std::expm1(-hover::kStepTime / motor_lag_s)) : 1,
      .action_delay = action_delay,
      .drag = static_cast<float>(drag),
      .sensor_noise = static_cast<float>(sensor_noise),
      .mass_spread = static_cast<float>(mass_spread)};
  if (!target) return result;
  const auto [x, y, z] = *target;
  const float highest = hover::kFlightHeight + kLeash[2];
  if (std::abs(x) <= kLeash[0] && std::abs(y) <= kLeash[1] &&
      static_cast<float>(z) >= hover::kLowestHeight && z <= highest) {
    result.first_target = {static_cast<float>(x), static_cast<float>(y), static_cast<float>(z)};
    return result;
  }
  fail_usage(
      "--env.target=[{},{},{}] cannot be reached without a crash. Keep x and y within {} m of 0, "
      "and z from {} to {} m.",
      x, y, z, kLeash[0], hover::kLowestHeight, highest);
}

std::unique_ptr<Simulator> make_hover(const HoverOptions& options) {
  return std::make_unique<hover::Hover>(options);
}

}  // namespace sinew
