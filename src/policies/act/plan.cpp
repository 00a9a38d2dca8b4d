#include "policies/act/plan.h"

#include <algorithm>

#include "policies/act/policy.h"
#include "policies/planner.h"

namespace sinew::act {
namespace {

constexpr PolicyTraits kTraits{.type = "act", .title = "ACT", .groups_only_trained = true};

class ActPlanner : Planner {
 public:
  explicit ActPlanner(const PlanRequest& request)
      : Planner(request, kTraits), settings_(Settings::preset(request.size)) {
    options().group("policy", settings_);
  }

  std::unique_ptr<PolicyPlan> run() {
    Config& config = settings_.config;
    if (has_checkpoint()) read_settings();
    apply_flags(config);
    check_ensembling();
    fit_action_steps(config.n_action_steps, config.architecture.chunk_size);
    choose_features(config);
    check_shapes();

    PolicySpec chosen = spec();
    chosen.chunk_size = config.architecture.chunk_size;
    chosen.n_action_steps = config.n_action_steps;
    chosen.ensemble_coefficient = config.temporal_ensemble_coeff;
    auto policy = std::make_unique<ActPolicy>(chosen, settings_, processors());
    const std::optional<std::string>& weights = config.pretrained_backbone_weights;
    if (has_checkpoint() || !weights || policy->backbone() == nullptr) {
      return finish(std::move(policy));
    }
    policy->backbone()->start_from(*weights);
    return finish(std::move(policy), fmt::format("the backbone, from {}", *weights));
  }

 private:
  void read_settings() {
    Settings saved;
    saved.read(request().checkpoint);
    if (request().uses_saved_config) {
      settings_ = saved;
    } else {
      Config& config = settings_.config;
      config.architecture = saved.config.architecture;
      config.pretrained_backbone_weights = saved.config.pretrained_backbone_weights;
      config.n_action_steps = std::min(config.n_action_steps, config.architecture.chunk_size);
    }
    open_checkpoint();
  }

  void check_ensembling() {
    Config& config = settings_.config;
    if (!config.temporal_ensemble_coeff) return;
    if (given("temporal_ensemble_coeff") && !given("n_action_steps")) config.n_action_steps = 1;
    if (config.n_action_steps > 1) {
      fail_usage(
          "Temporal ensembling asks the policy at every step, but n_action_steps is {}. Pass "
          "--policy.n_action_steps=1 or --policy.temporal_ensemble_coeff=null.",
          config.n_action_steps);
    }
  }

  void check_shapes() const {
    const bool has_cameras = std::ranges::any_of(inputs(), &Feature::is_camera);
    if (!has_cameras && find_feature(inputs(), kEnvironmentState) == nullptr) {
      fail("ACT needs a camera or \"{}\", and {} has neither. Name one with --rename_map.",
           kEnvironmentState, request().data != nullptr ? "the dataset" : config_source());
    }
    const Architecture& sizes = settings_.config.architecture;
    if (sizes.dim_model % sizes.n_heads != 0 || (has_cameras && sizes.dim_model % 4 != 0)) {
      fail_usage("{}: dim_model is {}. Make it a multiple of n_heads, which is {}, and of 4.",
                 config_source(), sizes.dim_model, sizes.n_heads);
    }
  }

  Settings settings_;
};

}  // namespace

std::unique_ptr<PolicyPlan> plan(const PlanRequest& request) { return ActPlanner(request).run(); }

std::vector<Declaration> declare_settings() { return declarations_of("policy", Settings{}); }

}  // namespace sinew::act
