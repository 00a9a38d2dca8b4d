#include "envs/tabletop/tabletop.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "envs/tabletop/expert.h"
#include "envs/tabletop/world.h"
#include "render/renderer.h"

namespace sinew {
namespace tabletop {
namespace {

/// Raised by any change that can move a score: the scene, the starts, the test of success.
constexpr int kTaskVersion = 1;
constexpr const char* kSceneCamera = "observation.images.scene";
constexpr const char* kWristCamera = "observation.images.wrist";
constexpr const char* kCubePlace = "observation.environment_state";
constexpr double kStepSeconds = 1.0 / TabletopOptions::kFps;

/// Cubes' centres lie within this of the middle, along both axes.
constexpr double kCubeArea = 0.11;
/// Leaves room for an open finger between any two cubes.
constexpr double kCubeSpacing = 0.11;
constexpr double kMaxCubeYaw = 0.35;
/// A held cube counts as lifted once its centre is this high: it then clears the others.
constexpr double kLiftedHeight = 3 * kCubeHalfSide;
/// To reach a cube is to come this near to the point at this height above its centre.
constexpr double kReachTolerance = 0.01;
constexpr double kReachHeight = 0.07;

Point above(const Point& cube) { return {.x = cube.x, .y = cube.y, .z = cube.z + kReachHeight}; }

double distance(const Point& a, const Point& b) {
  return std::hypot(a.x - b.x, a.y - b.y, a.z - b.z);
}

bool cubes_are_apart(const std::array<Point, kCubeCount>& cubes) {
  for (int cube = 0; cube < kCubeCount; ++cube) {
    for (int other = 0; other < cube; ++other) {
      if (ground_distance(cubes[cube], cubes[other]) < kCubeSpacing) return false;
    }
  }
  return true;
}

Placement draw_placement(Random& random, int cube_count) {
  Placement placement;
  while (!cubes_are_apart(placement.cubes)) {
    for (Point& cube : placement.cubes) {
      cube = {.x = random.uniform(-kCubeArea, kCubeArea),
              .y = random.uniform(-kCubeArea, kCubeArea),
              .z = kCubeHalfSide};
    }
  }
  // Absent cubes wait far out of sight and reach, so that one model serves every count.
  for (int cube = cube_count; cube < kCubeCount; ++cube) placement.cubes[cube].y -= 10;
  for (double& yaw : placement.cube_yaws) yaw = random.uniform(-kMaxCubeYaw, kMaxCubeYaw);
  placement.hand = {
      .x = random.uniform(-0.04, 0.04), .y = random.uniform(-0.04, 0.04), .z = kHoverHeight};
  return placement;
}

/// Starts with the hand near any cube, at any height, sometimes shut. Without such starts, going
/// to the nearest cube explains most of a demonstration, and a policy ignores its instruction.
void place_near_a_cube(World& world, Placement placement, int cube_count, Random& random) {
  const Point near = placement.cubes[random.below(cube_count)];
  const double height = random.uniform(0.02, kHoverHeight + 0.02);
  do {
    placement.hand = {.x = near.x + random.uniform(-0.04, 0.04),
                      .y = near.y + random.uniform(-0.04, 0.04),
                      .z = height};
    world.place(placement);
  } while (world.hand_touches());
  if (random.uniform() < 0.25) world.drive(placement.hand, /*grip=*/true, 2 * kStepSeconds);
}

/// Everything that the simulations share.
struct Stage {
  Stage(const TabletopOptions& chosen, RendererKind renderer)
      : options(chosen),
        model(compile_mjcf(scene_text())),
        // On a small camera a cube is a few pixels wide, and only smooth edges place it finely.
        cameras(*model,
                {.height = chosen.observation_height,
                 .width = chosen.observation_width,
                 .samples =
                     std::max(chosen.observation_height, chosen.observation_width) <= 128 ? 2 : 1,
                 .kind = renderer}),
        spectator(*model, {.height = 256,
                           .width = 256,
                           .samples = 2,
                           .shadow_size = 1024,
                           .sky = true,
                           .facets = 24,
                           .kind = renderer}) {}

  TabletopOptions options;
  MujocoModel model;
  Renderer cameras;
  Renderer spectator;
};

class TabletopEnv final : public Env {
 public:
  explicit TabletopEnv(const Stage& stage) : stage_(&stage), world_(*stage.model) {}

  void reset(const EpisodeStart& start) override {
    Random random(start.seed, "tabletop start");
    const int count = stage_->options.n_objects;
    const Placement placement = draw_placement(random, count);
    // Consecutive seeds name the cubes in turn, so that an evaluation is balanced.
    scored_ = static_cast<int>(start.seed % count);
    const int other =
        (scored_ + 1 + static_cast<int>(random.below(std::max(count - 1, 1)))) % count;
    named_ = stage_->options.swap_instruction ? other : scored_;
    if (start.varied) {
      place_near_a_cube(world_, placement, count, random);
    } else {
      world_.place(placement);
    }
  }

  StepResult step(std::span<const float> action) override {
    const auto move = [&](int axis) { return kMaxMove * std::clamp(action[axis], -1.0F, 1.0F); };
    const Point hand = world_.state().hand;
    const double way_before = way_to_reach();
    world_.drive({.x = hand.x + move(0), .y = hand.y + move(1), .z = hand.z + move(2)},
                 /*grip=*/action[3] > 0, kStepSeconds);
    if (reaches()) {
      // Progress counts in tenths of a metre, which is about the whole way.
      const bool arrived = way_to_reach() < kReachTolerance;
      return {.reward = (10 * (way_before - way_to_reach())) + (arrived ? 1 : 0),
              .success = arrived,
              .terminated = arrived};
    }
    const bool success = lifted() == scored_;
    return {.reward = success ? 1.0 : 0.0, .success = success, .terminated = lifted() >= 0};
  }

  [[nodiscard]] std::string instruction() const override {
    return fmt::format("{} the {} cube", reaches() ? "reach for" : "pick up", kColours[named_]);
  }

  at::Tensor observe(std::string_view name) override {
    if (name == kSceneCamera) return draw(stage_->cameras, "scene");
    if (name == kWristCamera) return draw(stage_->cameras, "wrist");
    const WorldState& state = world_.state();
    if (name == kCubePlace) {
      const auto [x, y, z] = state.cubes[named_];
      return at::tensor({static_cast<float>(x), static_cast<float>(y), static_cast<float>(z)});
    }
    if (name != kState) fail("tabletop has no observation named '{}'.", name);
    return at::tensor({static_cast<float>(state.hand.x), static_cast<float>(state.hand.y),
                       static_cast<float>(state.hand.z), static_cast<float>(state.opening)});
  }

  at::Tensor spectate() override { return draw(stage_->spectator, "spectator"); }

  [[nodiscard]] Json outcome() const override {
    return {{"target", kColours[scored_]},
            {"lifted", lifted() >= 0 ? Json(kColours[lifted()]) : Json()}};
  }

  [[nodiscard]] std::vector<float> expert_action() const override {
    const WorldState& state = world_.state();
    if (reaches()) return expert_move(state.hand, above(state.cubes[named_]));
    return tabletop::expert_action(state, named_);
  }

 private:
  [[nodiscard]] bool reaches() const { return stage_->options.task == "reach"; }

  [[nodiscard]] double way_to_reach() const {
    return distance(world_.state().hand, above(world_.state().cubes[scored_]));
  }

  /// The cube that is held clear of the others, or -1.
  [[nodiscard]] int lifted() const {
    const WorldState& state = world_.state();
    return state.held >= 0 && state.cubes[state.held].z > kLiftedHeight ? state.held : -1;
  }

  at::Tensor draw(const Renderer& renderer, const std::string& camera) {
    return renderer.draw(world_.data(), mujoco_id(*stage_->model, mjOBJ_CAMERA, camera));
  }

  const Stage* stage_;
  World world_;
  int scored_ = 0;
  int named_ = 0;
};

Features offered_observations(const TabletopOptions& options) {
  const Feature hand{.name = kState, .shape = {4}, .names = {"x", "y", "z", "opening"}};
  if (options.obs_type != "pixels_agent_pos") {
    return {hand, {.name = kCubePlace, .shape = {3}, .names = {"x", "y", "z"}}};
  }
  const std::vector<std::int64_t> picture{options.observation_height, options.observation_width, 3};
  return {{.name = kSceneCamera, .dtype = "image", .shape = picture},
          {.name = kWristCamera, .dtype = "image", .shape = picture},
          hand};
}

EnvSpec describe_tabletop(const TabletopOptions& options, const std::string& renderer) {
  return {.type = "tabletop",
          .observations = offered_observations(options),
          .action = {.name = kAction, .shape = {4}, .names = {"dx", "dy", "dz", "grip"}},
          .fps = TabletopOptions::kFps,
          .tasks = {{.group = "tabletop", .id = 0, .max_steps = options.episode_length}},
          .has_expert = true,
          .expert_action_noise = 0.25,
          .expert_varied_starts = 0.6,
          .protocol = {{"task_version", kTaskVersion},
                       {"task", options.task},
                       {"obs_type", options.obs_type},
                       {"observation_height", options.observation_height},
                       {"observation_width", options.observation_width},
                       {"swap_instruction", options.swap_instruction},
                       {"n_objects", options.n_objects},
                       {"engine", fmt::format("MuJoCo {}", mj_versionString())},
                       {"renderer", renderer}}};
}

class Tabletop final : public Simulator {
 public:
  explicit Tabletop(const TabletopOptions& options)
      : stage_(options, choose_renderer(options.renderer)) {
    const std::string renderer = stage_.cameras.driver();
    log::info("tabletop: MuJoCo {}, drawn by {}", mj_versionString(), renderer);
    spec_ = describe_tabletop(options, renderer);
  }

  [[nodiscard]] const EnvSpec& spec() const override { return spec_; }

  [[nodiscard]] std::unique_ptr<Env> make_env() const override {
    return std::make_unique<TabletopEnv>(stage_);
  }

 private:
  Stage stage_;
  EnvSpec spec_;
};

}  // namespace
}  // namespace tabletop

std::unique_ptr<Simulator> make_tabletop(const TabletopOptions& options) {
  if (options.swap_instruction && options.n_objects == 1) {
    fail_usage("--env.swap_instruction needs another cube to name. Raise --env.n_objects.");
  }
  return std::make_unique<tabletop::Tabletop>(options);
}

}  // namespace sinew
