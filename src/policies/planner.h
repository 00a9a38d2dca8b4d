#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "policies/common_config.h"
#include "policies/plan_request.h"
#include "policies/processors.h"
#include "policies/stored_weights.h"

namespace sinew {

inline constexpr const char* kEnvironmentState = "observation.environment_state";

struct PolicyTraits {
  /// "pi05", and for messages "pi0.5".
  std::string_view type;
  std::string_view title;
  ProcessorSteps steps;
  /// It needs a camera and the state, and pads vectors, so one model fits many robots. Any other
  /// policy takes whichever it is given of cameras, the state and the environment's state.
  bool is_vla = false;
  /// The modules that LeRobot adapts unless `--peft.target_modules` names others, if any.
  std::string_view lora_targets;
  /// If not empty, why LoRA is refused.
  std::string_view lora_refusal;
  /// Whether LeRobot's optimizer groups leave the frozen parameters out.
  bool groups_only_trained = false;
};

/// What a VLA adds to the features that a config or a dataset lists.
struct FeaturePadding {
  /// The sizes to assume where nothing says them.
  std::int64_t state_size = 0;
  std::int64_t action_size = 0;
  std::int64_t empty_cameras = 0;
  Shape empty_camera_shape;
};

/// The steps of planning that all policy types share. Later sources override earlier ones: the
/// preset, the checkpoint, the flags, and then what only the dataset knows. A type's planner
/// declares its flags with `options().group("policy", ...)`, and calls the steps in this order.
class Planner {
 protected:
  Planner(const PlanRequest& request, const PolicyTraits& traits)
      : request_(&request), traits_(traits) {}

  /// With a checkpoint: reads its processors and the header of its weights.
  void open_checkpoint();
  /// Is given the weights of a whole policy, before any adapter, and their folder or file.
  using PrepareWeights = std::function<void(StoredWeights&, const fs::path&)>;
  /// The part of that which needs no processors.
  void open_weights(const PrepareWeights& prepare = {});
  void apply_flags();
  /// The same, and to the processors too.
  void apply_flags(const CommonConfig& config);
  /// Settles the inputs, the action and their statistics, and lists them in `config`. Fine-tuning
  /// takes the dataset's state and action, and keeps the checkpoint's cameras.
  void choose_features(CommonConfig& config, const FeaturePadding& padding = {});
  /// The caller adds the chunk's sizes.
  [[nodiscard]] PolicySpec spec() const;
  /// Checks the checkpoint's tensors against the policy's parameters. For a new model, see
  /// `start_from` and `PolicyPlan::pretrained_part`.
  [[nodiscard]] std::unique_ptr<PolicyPlan> finish(std::unique_ptr<Policy> policy,
                                                   std::string pretrained_part = {}) const;

  /// Shortens `n_action_steps` to a chunk that a flag shortened, and fails if it is still longer.
  void fit_action_steps(std::int64_t& n_action_steps, std::int64_t chunk_size) const;

  [[nodiscard]] const PlanRequest& request() const { return *request_; }
  [[nodiscard]] bool has_checkpoint() const { return !request_->checkpoint.empty(); }
  /// Whether the checkpoint's adapter is trained further, as opposed to merged.
  [[nodiscard]] bool continues_adapter() const;
  /// Whether `--policy.NAME` was given.
  [[nodiscard]] bool given(std::string_view name) const;
  /// Where the settings came from, for messages.
  [[nodiscard]] std::string config_source() const;
  Options& options() { return options_; }
  Processors& processors() { return processors_; }
  StoredWeights& weights() { return *weights_; }
  [[nodiscard]] const Features& inputs() const { return inputs_; }
  [[nodiscard]] const Feature& action() const { return action_; }
  /// The size of the state or the action; of several robots', the largest.
  [[nodiscard]] std::int64_t widest(std::string_view feature) const;

 private:
  void open_adapted_weights(const PrepareWeights& prepare);
  void check_base(const Adapter& adapter) const;
  void choose_robot(bool is_embedded);
  void choose_trained_robot();
  void adopt_robots(const TrainingData& data);
  void adopt_data(const TrainingData& data, CommonConfig& config);
  void check_weights(const ParameterSet& parameters) const;
  void complete_vla_features(const FeaturePadding& padding);

  const PlanRequest* request_;
  PolicyTraits traits_;
  Options options_;
  std::shared_ptr<StoredWeights> weights_;
  /// What an adapter that is trained on those weights says of them.
  AdapterBase base_;
  Processors processors_;
  Features inputs_;
  Feature action_;
};

/// Fails if the tokenizer cannot belong to a model of this vocabulary, stored at `source`.
void check_vocabulary(const Tokenizer& tokenizer, std::int64_t vocabulary, std::string_view source);

}  // namespace sinew
