#include "envs/aloha/aloha.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "envs/aloha/task.h"
#include "envs/assets.h"
#include "render/renderer.h"

namespace sinew {
namespace aloha {
namespace {

constexpr const char* kTopCamera = "observation.images.top";
constexpr int kSubsteps = 10;
/// Actions and states give each arm's joints, and then its gripper from 0 (shut) to 1 (open).
constexpr int kArmValues = kArmJoints + 1;
constexpr double kFingerShut = 0.01844;
constexpr double kFingerTravel = 0.058 - kFingerShut;

/// Everything that the simulations share.
struct Stage {
  Stage(const AlohaOptions& options, RendererKind kind)
      : task(options.task == AlohaOptions::kInsertion ? Goal::kInsertion : Goal::kTransferCube,
             find_aloha_assets(options.assets)),
        limp(task.model()),
        camera(mujoco_id(task.model(), mjOBJ_CAMERA, "top")),
        renderer(task.model(), {.height = options.observation_height,
                                .width = options.observation_width,
                                .model_quality = true,
                                .kind = kind}) {
    limp.opt.disableflags |= mjDSBL_ACTUATION;
  }

  Task task;
  /// A shallow copy of the model, without actuation.
  mjModel limp;
  int camera;
  Renderer renderer;
};

/// MuJoCo only counts a bad state, and goes on from the model's first pose. dm_control raises.
std::string warning_in(const mjData& data) {
  for (int kind = 0; kind < mjNWARNING; ++kind) {
    if (data.warning[kind].number > 0) {
      return fmt::format("MuJoCo: {}", mju_warningText(kind, data.warning[kind].lastinfo));
    }
  }
  return {};
}

class AlohaEnv final : public Env {
 public:
  explicit AlohaEnv(const Stage& stage) : stage_(&stage), data_(mj_makeData(&stage.task.model())) {}

  // dm_control evaluates the model's own pose once and the start twice. Each result is the solver's
  // first guess for the next, and so reaches into the episode.
  void reset(const EpisodeStart& start) override {
    const std::vector<double> positions = stage_->task.start(start.seed);
    mj_resetData(&stage_->limp, data_.get());
    mj_forward(&stage_->limp, data_.get());
    std::ranges::copy(positions, data_->qpos);
    std::copy_n(positions.begin(), 2 * kArmWidth, data_->ctrl);
    mj_forward(&stage_->limp, data_.get());
    mj_forward(&stage_->limp, data_.get());
  }

  StepResult step(std::span<const float> action) override {
    for (int arm = 0; arm < 2; ++arm) {
      const std::span<const float> values = action.subspan(arm * kArmValues, kArmValues);
      double* targets = data_->ctrl + arm * kArmWidth;
      std::copy_n(values.begin(), kArmJoints, targets);
      // In single precision, as NumPy computes it from a policy's action.
      const float travel = values[kArmJoints] * static_cast<float>(kFingerTravel);
      targets[kArmJoints] = travel + static_cast<float>(kFingerShut);
      targets[kArmJoints + 1] = -targets[kArmJoints];
    }
    if (std::string fault = advance(); !fault.empty()) return {.fault = std::move(fault)};
    const int reward = stage_->task.reward(*data_);
    const bool success = reward == kSuccessReward;
    return {.reward = static_cast<double>(reward), .success = success, .terminated = success};
  }

  [[nodiscard]] std::string instruction() const override {
    return std::string(stage_->task.name());
  }

  at::Tensor observe(std::string_view name) override {
    if (name == kTopCamera) return stage_->renderer.draw(*data_, stage_->camera);
    if (name != kState) fail("aloha has no observation named '{}'.", name);
    at::Tensor state = at::empty({2 * kArmValues}, at::kFloat);
    auto* value = state.mutable_data_ptr<float>();
    for (const double* arm : {data_->qpos, data_->qpos + kArmWidth}) {
      value = std::copy_n(arm, kArmJoints, value);
      *value++ = static_cast<float>((arm[kArmJoints] - kFingerShut) / kFingerTravel);
    }
    return state;
  }

  at::Tensor spectate() override { return {}; }

  [[nodiscard]] Json outcome() const override { return {{"stage", stage_->task.reward(*data_)}}; }

 private:
  /// One control step, or what went wrong in it. Each substep ends with the first half of the next,
  /// so that contacts and pictures belong to the new state.
  std::string advance() {
    try {
      for (int i = 0; i < kSubsteps; ++i) {
        mj_step2(&stage_->task.model(), data_.get());
        mj_step1(&stage_->task.model(), data_.get());
        if (std::string warning = warning_in(*data_); !warning.empty()) return warning;
      }
    } catch (const Error& error) {
      // MuJoCo has left off in mid-call, and the last frame is still to be drawn.
      reset({});
      return error.what();
    }
    return {};
  }

  const Stage* stage_;
  MujocoData data_;
};

std::vector<std::string> value_names() {
  std::vector<std::string> names;
  for (const char* arm : {"left", "right"}) {
    for (const char* joint :
         {"waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper"}) {
      names.push_back(fmt::format("{}_{}", arm, joint));
    }
  }
  return names;
}

EnvSpec describe_aloha(const AlohaOptions& options, const Stage& stage) {
  EnvSpec spec{
      .type = "aloha",
      .observations = {{.name = kTopCamera,
                        .dtype = "image",
                        .shape = {options.observation_height, options.observation_width, 3}}},
      .action = {.name = kAction, .shape = {2 * kArmValues}, .names = value_names()},
      .fps = AlohaOptions::kFps,
      .tasks = {{.group = "aloha",
                 .id = 0,
                 .max_steps = options.episode_length,
                 .instruction = std::string(stage.task.name())}},
      .protocol = {{"task", options.task},
                   {"obs_type", options.obs_type},
                   {"observation_height", options.observation_height},
                   {"observation_width", options.observation_width},
                   {"engine", fmt::format("MuJoCo {}", mj_versionString())},
                   {"renderer", stage.renderer.driver()}}};
  if (options.obs_type == "pixels_agent_pos") {
    spec.observations.push_back(
        {.name = kState, .shape = {2 * kArmValues}, .names = value_names()});
  }
  return spec;
}

class Aloha final : public Simulator {
 public:
  explicit Aloha(const AlohaOptions& options)
      : stage_(options, choose_renderer(options.renderer)), spec_(describe_aloha(options, stage_)) {
    log::info("aloha: MuJoCo {}, drawn by {}", mj_versionString(),
              spec_.protocol["renderer"].get<std::string>());
  }

  [[nodiscard]] const EnvSpec& spec() const override { return spec_; }

  [[nodiscard]] std::unique_ptr<Env> make_env() const override {
    return std::make_unique<AlohaEnv>(stage_);
  }

 private:
  Stage stage_;
  EnvSpec spec_;
};

}  // namespace
}  // namespace aloha

std::unique_ptr<Simulator> make_aloha(const AlohaOptions& options) {
  return std::make_unique<aloha::Aloha>(options);
}

}  // namespace sinew
