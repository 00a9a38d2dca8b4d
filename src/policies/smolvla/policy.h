#pragma once

#include "layers/parameters.h"
#include "policies/policy.h"
#include "policies/prefix_encoder.h"
#include "policies/processors.h"
#include "policies/smolvla/config.h"
#include "policies/smolvla/model.h"

namespace sinew::smolvla {

inline constexpr const char* kPromptStep = "smolvla_new_line_processor";

/// The model between its processors. Its parameters are declared, and left to the caller to load.
class SmolVlaPolicy final : public Policy {
 public:
  SmolVlaPolicy(PolicySpec spec, Settings settings, Processors processors, Tokenizer tokenizer);

  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }
  at::Tensor predict(const Batch& observations, std::span<Random> streams) override;
  at::Tensor predict_first(const Batch& observations, std::span<Random> streams,
                           std::int64_t rows) override;
  at::Tensor loss(const Batch& samples, std::span<Random> streams) override;
  void cache_features(const FeatureCacheOptions& options, std::int64_t frames) override;
  ParameterSet& parameters() override { return parameters_; }
  [[nodiscard]] TrainingPreset training_preset() const override;
  [[nodiscard]] WeightFile weight_file() const override;
  void save_settings(const fs::path& folder, const fs::path& final_folder) const override;

 private:
  PrefixStages prefix_stages();
  void freeze_as_configured();
  std::vector<std::int64_t> tokenize(const std::string& task);
  /// These take a batch under the policy's own names.
  PrefixInputs observe(const Batch& batch);
  [[nodiscard]] at::Tensor state_of(const Batch& batch) const;
  [[nodiscard]] at::Tensor actions_of(const Batch& batch, const std::string& name) const;

  PolicySpec spec_;
  Settings settings_;
  Processors processors_;
  Tokenizer tokenizer_;
  ParameterSet parameters_;
  Model model_;
  PrefixEncoder prefix_;
  bool has_warned_of_cut_prompt_ = false;
};

}  // namespace sinew::smolvla
