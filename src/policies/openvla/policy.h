#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/tokenizer/tokenizer.h"
#include "layers/parameters.h"
#include "policies/openvla/config.h"
#include "policies/openvla/decoding.h"
#include "policies/openvla/layout.h"
#include "policies/openvla/model.h"
#include "policies/policy.h"

namespace sinew::openvla {

/// All that a planner settles.
struct Blueprint {
  PolicySpec spec;
  Config config;
  Layout layout;
  /// The statistics in use, unless a batch names each sample's.
  std::string unnorm_key;

  [[nodiscard]] DatasetBounds bounds(const std::string& key) const;
};

/// The model between its processors. Its parameters are declared, and left to the caller to load.
class OpenVlaPolicy final : public Policy {
 public:
  OpenVlaPolicy(Blueprint blueprint, Tokenizer tokenizer);

  [[nodiscard]] const PolicySpec& spec() const override { return blueprint_.spec; }
  at::Tensor predict(const Batch& observations, std::span<Random> streams) override;
  at::Tensor loss(const Batch& samples, std::span<Random> streams) override;
  MeasuredLoss measured_loss(const Batch& samples, std::span<Random> streams) override;
  ParameterSet& parameters() override { return parameters_; }
  [[nodiscard]] TrainingPreset training_preset() const override {
    return blueprint_.config.training;
  }
  [[nodiscard]] WeightFile weight_file() const override;
  void save_settings(const fs::path& folder, const fs::path& final_folder) const override;

  /// What the loss is computed from: [B * (A + 1), vocabulary], for each action token and the end.
  at::Tensor labelled_logits(const Batch& samples);
  /// The first part of `predict` without OFT, up to the pass over the prompts. Gradients must be
  /// off.
  Decoding prefill(const Batch& observations);
  /// How many passes the latest `predict` took after the one over its prompts.
  [[nodiscard]] std::int64_t decoding_passes() const { return decoding_passes_; }

 private:
  [[nodiscard]] Batch under_own_names(const Batch& batch) const;
  /// By the `robot_id` of their name. Null if there are none.
  const DatasetBounds* find_bounds(std::int64_t id);
  /// The same, but fails unless they exist and fit the model.
  const DatasetBounds& requested_bounds(std::int64_t id);
  /// The rest take a batch under the policy's own names.
  [[nodiscard]] const DatasetBounds& bounds_of(const Batch& batch, std::int64_t sample);
  /// Those in which each sample's action is predicted.
  std::vector<const Bounds*> action_bounds_of(const Batch& batch);
  Scene scene_of(const Batch& batch);
  [[nodiscard]] Sequence sequence_of(const Batch& batch, std::span<const TokenIds> answers) const;
  /// Each sample's, normalised: [chunk, A].
  std::vector<at::Tensor> actions_of(const Batch& batch);
  std::vector<TokenIds> answers_of(const Batch& batch);
  Decoding start_decoding(const Batch& batch);
  at::Tensor decode(const Batch& batch);
  MeasuredLoss token_loss(const Batch& batch);
  MeasuredLoss chunk_loss(const Batch& batch);

  Blueprint blueprint_;
  Tokenizer tokenizer_;
  DatasetBounds bounds_;
  /// The others, by `robot_id`, as they are met.
  std::map<std::int64_t, DatasetBounds> robot_bounds_;
  ParameterSet parameters_;
  Model model_;
  std::int64_t decoding_passes_ = 0;
};

}  // namespace sinew::openvla
