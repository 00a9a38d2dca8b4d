#pragma once

#include "layers/parameters.h"
#include "policies/pi05/config.h"
#include "policies/pi05/model.h"
#include "policies/policy.h"
#include "policies/prefix_encoder.h"
#include "policies/processors.h"

namespace sinew::pi05 {

inline constexpr const char* kPromptStep = "pi05_prepare_state_tokenizer_processor_step";

/// The model between its processors. Its parameters are declared, and left to the caller to load.
class Pi05Policy final : public Policy {
 public:
  Pi05Policy(PolicySpec spec, Settings settings, Processors processors, Tokenizer tokenizer);

  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }
  at::Tensor predict(const Batch& observations, std::span<Random> streams) override;
  at::Tensor loss(const Batch& samples, std::span<Random> streams) override;
  void cache_features(const FeatureCacheOptions& options, std::int64_t frames) override;
  ParameterSet& parameters() override { return parameters_; }
  [[nodiscard]] TrainingPreset training_preset() const override;
  [[nodiscard]] WeightFile weight_file() const override;
  void save_settings(const fs::path& folder, const fs::path& final_folder) const override;

 private:
  PrefixStages prefix_stages();
  std::vector<std::int64_t> tokenize(std::string_view task, std::span<const float> state);
  /// These take a batch under the policy's own names.
  [[nodiscard]] at::Tensor state_of(const Batch& batch) const;
  /// Normalised, and where actions are relative, measured from the batch's state.
  [[nodiscard]] at::Tensor actions_of(const Batch& batch, const std::string& name) const;
  PrefixInputs observe(const Batch& batch);

  PolicySpec spec_;
  Settings settings_;
  Processors processors_;
  Tokenizer tokenizer_;
  ParameterSet parameters_;
  Model model_;
  PrefixEncoder prefix_;
  bool has_warned_of_cut_prompt_ = false;
};

}  // namespace sinew::pi05
