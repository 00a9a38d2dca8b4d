#include "policies/diffusion/plan.h"

#include <algorithm>

#include "base/log.h"
#include "policies/diffusion/policy.h"
#include "policies/planner.h"
#include "policies/policy_features.h"

namespace sinew::diffusion {
namespace {

constexpr PolicyTraits kDiffusionTraits{
    .type = "diffusion",
    .title = "Diffusion Policy",
    .lora_refusal =
        "it is made of convolutions, and LoRA is for transformers. Leave those flags out to "
        "fine-tune all of it."};

class DiffusionPlanner : Planner {
 public:
  explicit DiffusionPlanner(const PlanRequest& request)
      : Planner(request, kDiffusionTraits), config_(request.size) {
    options().group("policy", config_);
  }

  std::unique_ptr<PolicyPlan> run() {
    if (has_checkpoint()) read_settings();
    apply_flags(config_);
    if ((given("horizon") || given("n_obs_steps")) && !given("n_action_steps")) {
      const std::int64_t ahead =
          std::max<std::int64_t>(config_.horizon - config_.n_obs_steps + 1, 1);
      config_.n_action_steps = std::min(config_.n_action_steps, ahead);
    }
    config_.check(config_source());
    choose_features(config_);
    check_features();
    settle_crop();

    PolicySpec chosen = spec();
    chosen.chunk_size = config_.n_action_steps;
    chosen.n_action_steps = config_.n_action_steps;
    chosen.sampler_steps = config_.noise.sampler_steps();
    chosen.history_steps = config_.n_obs_steps;
    chosen.training_actions = {.first = 1 - config_.n_obs_steps, .size = config_.horizon};
    chosen.dropped_last_frames = config_.drop_n_last_frames;
    auto policy = std::make_unique<DiffusionPolicy>(chosen, config_, processors());
    std::string pretrained_part = has_checkpoint() ? "" : start_encoders(policy->encoders());
    return finish(std::move(policy), std::move(pretrained_part));
  }

 private:
  void read_settings() {
    open_checkpoint();
    // The defaults have changed, so for keys that an old config.json lacks, the tensors decide.
    Config saved;
    const auto has_tensor = [this](std::string_view part) {
      return std::ranges::any_of(weights().shapes(), [&](const auto& tensor) {
        return tensor.first.find(part) != std::string::npos;
      });
    };
    saved.encoder.use_separate_rgb_encoder_per_camera = has_tensor(".rgb_encoder.0.");
    saved.encoder.use_group_norm = has_tensor(".backbone.") && !has_tensor(".running_mean");
    read_config(request().checkpoint, [&](Options& options) { saved.describe(options); });
    if (request().uses_saved_config) {
      config_ = saved;
      return;
    }
    // The weights make sense only with these.
    config_.input_features = saved.input_features;
    config_.output_features = saved.output_features;
    config_.n_obs_steps = saved.n_obs_steps;
    config_.encoder = saved.encoder;
    config_.unet = saved.unet;
    config_.noise = saved.noise;
  }

  void check_features() {
    const std::string source = request().data != nullptr ? "the dataset" : config_source();
    if (find_feature(inputs(), kState) == nullptr) {
      fail(
          "Diffusion Policy needs \"{0}\", which {1} lacks. Name the right feature with "
          "--rename_map='{{\"NAME\": \"{0}\"}}'.{2}",
          kState, source, request().data != nullptr ? request().data->advice : "");
    }
    if (inputs().size() == 1) {
      fail("Diffusion Policy needs a camera or \"{}\", and {} has neither.", kEnvironmentState,
           source);
    }
    const Features cameras = features_of_type(inputs(), FeatureType::kVisual);
    for (const Feature& camera : cameras) {
      if (camera.shape.size() != 3 || camera.shape[2] != 3) {
        fail(
            "\"{}\" in {} is {}, and not a colour picture. Leave it out of "
            "--policy.input_features.",
            camera.name, source, camera.shape);
      }
      if (camera.shape == cameras.front().shape) continue;
      const std::optional<PictureSize>& size = config_.encoder.resize_shape;
      if (!size) {
        fail(
            "In {}, \"{}\" is {} and \"{}\" is {}. Diffusion Policy needs one size: choose it with "
            "--policy.resize_shape=[HEIGHT,WIDTH].",
            source, cameras.front().name, cameras.front().shape, camera.name, camera.shape);
      }
      // LeRobot opens only a config whose cameras agree.
      for (const Feature& listed : cameras) {
        config_.input_features[listed.name]["shape"] = {3, (*size)[0], (*size)[1]};
      }
    }
  }

  void settle_crop() {
    EncoderConfig& encoder = config_.encoder;
    const Features cameras = features_of_type(inputs(), FeatureType::kVisual);
    if (const std::optional<PictureSize>& size = encoder.resize_shape) {
      const auto kept = [&](int axis) {
        return static_cast<std::int64_t>(static_cast<double>((*size)[axis]) * encoder.crop_ratio);
      };
      const auto crop =
          encoder.crop_ratio < 1 ? std::optional(PictureSize{kept(0), kept(1)}) : std::nullopt;
      if (given("crop_shape") && encoder.crop_shape != crop) {
        log::warn(
            "As in LeRobot, --policy.crop_shape has no effect beside resize_shape. Use "
            "--policy.crop_ratio.");
      }
      if (std::min(kept(0), kept(1)) < 1) {
        fail_usage("{}: crop_ratio leaves no pixel of {}. Raise it.", config_source(), *size);
      }
      encoder.crop_shape = crop;
      return;
    }
    if (given("crop_ratio") && encoder.crop_ratio < 1) {
      log::warn(
          "As in LeRobot, --policy.crop_ratio has no effect without resize_shape. Use "
          "--policy.crop_shape.");
    }
    if (const auto& crop = encoder.crop_shape;
        crop && !cameras.empty() &&
        ((*crop)[0] > cameras[0].shape[0] || (*crop)[1] > cameras[0].shape[1])) {
      fail_usage(
          "{}: crop_shape {} does not fit in pictures of {}x{}. Lower it, or set it to null.",
          config_source(), *crop, cameras[0].shape[0], cameras[0].shape[1]);
    }
  }

  /// Of a new model. Returns what does not start at random.
  std::string start_encoders(std::deque<CameraEncoder>& encoders) const {
    if (encoders.empty()) return {};
    if (encoders.front().cells() == PictureSize{1, 1}) {
      log::warn(
          "Pictures of at most 32x32 leave the backbone one cell, so the policy will see nothing. "
          "Enlarge them with --policy.resize_shape=[64,64].");
    }
    const std::optional<std::string>& source = config_.encoder.pretrained_backbone_weights;
    if (!source) return {};
    if (config_.encoder.use_group_norm) {
      fail_usage(
          "--policy.use_group_norm would ruin the pretrained weights, which rely on batch norm. "
          "Add --policy.pretrained_backbone_weights=null.");
    }
    for (CameraEncoder& encoder : encoders) encoder.start_from(*source);
    return fmt::format("the backbone, from {}", *source);
  }

  Config config_;
};

}  // namespace

std::unique_ptr<PolicyPlan> plan(const PlanRequest& request) {
  return DiffusionPlanner(request).run();
}

std::vector<Declaration> declare_settings() { return declarations_of("policy", Config{}); }

}  // namespace sinew::diffusion
