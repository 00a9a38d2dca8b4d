#include "envs/libero/libero.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/speedups.h"
#include "envs/libero/expert.h"
#include "envs/libero/fingerprint.h"
#include "envs/libero/protocol.h"
#include "envs/libero/world.h"
#include "formats/image.h"
#include "render/renderer.h"

namespace sinew {
namespace libero {
namespace {

/// Raised by any change that can move a score.
constexpr int kPortVersion = 1;
/// It moves the hand by about 3 mm, and is too weak to turn the sign of the grip.
constexpr double kExpertActionNoise = 0.2;
constexpr double kExpertVariedStarts = 0.3;

/// The cameras of one compiled model, which several tasks may have in common.
struct Studio {
  Studio(std::shared_ptr<const mjModel> compiled, const RenderSettings& settings)
      : model(std::move(compiled)), renderer(*model, settings) {}

  std::shared_ptr<const mjModel> model;
  Renderer renderer;
};

/// What simulations share. Each part is made on first use, and kept while in use or the latest.
class Stages {
 public:
  Stages(const LiberoAssets& assets, std::vector<Task> tasks, const RenderSettings& settings)
      : settings_(settings), scenes_(assets, std::move(tasks)) {}

  [[nodiscard]] const SceneCache& scenes() const { return scenes_; }

  [[nodiscard]] std::shared_ptr<const Studio> studio(const Scene& scene) const {
    const std::scoped_lock lock(mutex_);
    std::erase_if(studios_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<const Studio>& known = studios_[scene.model.get()];
    latest_ = known.lock();
    if (!latest_) known = latest_ = std::make_shared<const Studio>(scene.model, settings_);
    return latest_;
  }

 private:
  RenderSettings settings_;
  SceneCache scenes_;
  mutable std::mutex mutex_;
  mutable std::map<const mjModel*, std::weak_ptr<const Studio>> studios_;
  mutable std::shared_ptr<const Studio> latest_;
};

/// OpenGL delivers the bottom row first. LeRobot, openpi and OpenVLA all reverse both rows and
/// columns, so their policies see the scene upright, with left and right swapped.
RenderSettings camera_settings(const Protocol& protocol, RendererKind kind) {
  return {.height = protocol.rendered_height,
          .width = protocol.rendered_width,
          .model_quality = true,
          .geom_groups = {false, true, true},
          .mirror = true,
          .kind = kind};
}

class LiberoEnv final : public Env {
 public:
  LiberoEnv(const Stages& stages, const Protocol& protocol, const WorldSettings& settings)
      : stages_(&stages), protocol_(&protocol), settings_(settings) {}

  void reset(const EpisodeStart& start) override {
    if (!world_ || start.task != task_) {
      world_.reset();
      studio_.reset();
      world_.emplace(stages_->scenes().get(start.task), settings_);
      studio_ = stages_->studio(world_->scene());
      task_ = start.task;
    }
    world_->reset(start.seed, start.episode);
    if (start.varied && suits_expert(world_->scene())) {
      Random random(start.seed, "libero varied start");
      wander(*world_, random);
    }
  }

  StepResult step(std::span<const float> action) override {
    world_->step(action.first<kActionSize>());
    if (!world_->fault().empty()) return {.terminated = true, .fault = world_->fault()};
    const std::vector<bool> met = world_->progress();
    const bool success = std::ranges::find(met, false) == met.end();
    return {.reward = success ? 1.0 : 0.0, .success = success, .terminated = success};
  }

  [[nodiscard]] std::string instruction() const override {
    return world_->scene().task.instruction;
  }

  at::Tensor observe(std::string_view name) override {
    if (name == kState) return at::tensor(at::ArrayRef<float>(world_->state()));
    const auto camera = std::ranges::find(protocol_->cameras, name, &CameraFeature::feature);
    if (camera == protocol_->cameras.end()) fail("libero has no observation named '{}'.", name);
    at::Tensor picture = studio_->renderer.draw(
        world_->snapshot(), mujoco_id(*studio_->model, mjOBJ_CAMERA, camera->camera));
    if (protocol_->passes_through_jpeg) picture = through_jpeg(picture);
    if (picture.size(0) == protocol_->height && picture.size(1) == protocol_->width) return picture;
    return resample(picture, protocol_->height, protocol_->width, protocol_->filter);
  }

  at::Tensor spectate() override { return {}; }

  [[nodiscard]] Json outcome() const override { return {{"conditions_met", world_->progress()}}; }

  [[nodiscard]] std::vector<float> expert_action() const override {
    if (!suits_expert(world_->scene())) return {};
    const std::array<float, kActionSize> action = libero::expert_action(*world_);
    return {action.begin(), action.end()};
  }

 private:
  const Stages* stages_;
  const Protocol* protocol_;
  WorldSettings settings_;
  std::size_t task_ = 0;
  std::shared_ptr<const Studio> studio_;
  std::optional<World> world_;
};

Json describe_protocol(const LiberoOptions& options, const Protocol& protocol,
                       const std::string& renderer) {
  Json cameras = Json::object();
  for (const CameraFeature& camera : protocol.cameras) cameras[camera.feature] = camera.camera;
  return {{"task_version", kPortVersion},
          {"protocol", options.protocol},
          {"obs_type", options.obs_type},
          {"cameras", cameras},
          {"observation_height", protocol.height},
          {"observation_width", protocol.width},
          {"rendered_height", protocol.rendered_height},
          {"rendered_width", protocol.rendered_width},
          {"control_mode", options.control_mode},
          {"fps", options.fps},
          {"init_states", options.init_states},
          {"fast_physics", enabled(Speedup::kFastPhysics)},
          {"engine", fmt::format("MuJoCo {}", mj_versionString())},
          {"renderer", renderer}};
}

EnvSpec describe_libero(const LiberoOptions& options, const Protocol& protocol,
                        const std::vector<Task>& tasks, const std::string& renderer) {
  EnvSpec spec{.type = "libero",
               .action = {.name = kAction,
                          .shape = {kActionSize},
                          .names = {"x", "y", "z", "rx", "ry", "rz", "gripper"}},
               .last_action_closes_gripper = true,
               .fps = options.fps,
               .has_expert = options.control_mode == "relative",
               .actions_per_call = protocol.actions_per_call,
               .episodes_per_task = protocol.episodes_per_task,
               .expert_action_noise = kExpertActionNoise,
               .expert_varied_starts = kExpertVariedStarts,
               .protocol = describe_protocol(options, protocol, renderer)};
  if (protocol.passes_through_jpeg) spec.protocol["through_jpeg"] = true;
  if (const Json own = own_task_fingerprints(tasks); !own.empty()) spec.protocol["own_tasks"] = own;
  for (const CameraFeature& camera : protocol.cameras) {
    spec.observations.push_back(
        {.name = camera.feature, .dtype = "image", .shape = {protocol.height, protocol.width, 3}});
  }
  if (options.obs_type != "pixels") {
    spec.observations.push_back({.name = kState,
                                 .shape = {kStateSize},
                                 .names = {"x", "y", "z", "rx", "ry", "rz", "finger1", "finger2"}});
  }
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    spec.tasks.push_back({.group = tasks[i].source.suite,
                          .id = tasks[i].source.id,
                          .max_steps = protocol.tasks[i].max_steps,
                          .instruction = tasks[i].instruction});
    const bool is_users = tasks[i].source.bddl_file.is_absolute();
    if (is_users || tasks[i].source.suite != "libero_object") spec.has_expert = false;
  }
  return spec;
}

Stages read_stages(const LiberoOptions& options, const Protocol& protocol, RendererKind kind) {
  const LiberoAssets assets = find_libero_assets(options.assets);
  std::vector<Task> tasks;
  tasks.reserve(protocol.tasks.size());
  for (const LimitedTask& task : protocol.tasks) {
    tasks.push_back(read_task(assets, task.source,
                              options.init_states ? InitStates::kStored : InitStates::kSampled));
  }
  return {assets, std::move(tasks), camera_settings(protocol, kind)};
}

class Libero final : public Simulator {
 public:
  explicit Libero(const LiberoOptions& options)
      : protocol_(resolve_protocol(options)),
        renderer_(choose_renderer(options.renderer)),
        stages_(read_stages(options, protocol_, renderer_)),
        settings_{.fps = options.fps,
                  .control_mode = options.control_mode == "absolute" ? ControlMode::kAbsolute
                                                                     : ControlMode::kRelative,
                  .engine = enabled(Speedup::kFastPhysics) ? Engine::kFast : Engine::kMujoco} {
    const std::string renderer = renderer_name(renderer_);
    log::info("libero: {}'s protocol, MuJoCo {}, drawn by {}", options.protocol, mj_versionString(),
              renderer);
    spec_ = describe_libero(options, protocol_, stages_.scenes().tasks(), renderer);
  }

  [[nodiscard]] const EnvSpec& spec() const override { return spec_; }

  [[nodiscard]] std::unique_ptr<Env> make_env() const override {
    return std::make_unique<LiberoEnv>(stages_, protocol_, settings_);
  }

 private:
  Protocol protocol_;
  RendererKind renderer_;
  Stages stages_;
  WorldSettings settings_;
  EnvSpec spec_;
};

}  // namespace
}  // namespace libero

std::unique_ptr<Simulator> make_libero(const LiberoOptions& options) {
  return std::make_unique<libero::Libero>(options);
}

}  // namespace sinew
