#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "layers/linear.h"
#include "policies/mlp/config.h"
#include "policies/mlp/interface.h"
#include "policies/mlp/moments.h"
#include "policies/policy.h"

namespace sinew::mlp {

/// Linear layers with an activation between them.
class Perceptron {
 public:
  /// Their values are defined once the set is loaded for training.
  struct Layer {
    /// [outputs, inputs] and [outputs].
    const Parameter* weight;
    const Parameter* bias;
  };

  /// `sizes` runs from the inputs to the outputs.
  Perceptron(const Scope& scope, const std::vector<std::int64_t>& sizes, std::string activation,
             double output_gain);

  at::Tensor operator()(const at::Tensor& x) const;
  [[nodiscard]] const std::vector<Layer>& layers() const { return layers_; }

 private:
  std::vector<Linear> linears_;
  std::vector<Layer> layers_;
  std::string activation_;
};

/// The policy of reinforcement learning: a Gaussian actor and a critic over one vector of
/// observations, as in rsl_rl. It predicts the mean action.
class ActorCritic final : public Policy {
 public:
  ActorCritic(PolicySpec spec, Config config, double action_low, double action_high);

  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }
  at::Tensor predict(const Batch& observations, std::span<Random> streams) override;
  /// Fails: it is trained by reward.
  at::Tensor loss(const Batch& batch, std::span<Random> streams) override;
  ParameterSet& parameters() override { return parameters_; }
  [[nodiscard]] TrainingPreset training_preset() const override { return {}; }
  [[nodiscard]] WeightFile weight_file() const override;
  void save_settings(const fs::path& folder, const fs::path& final_folder) const override;

  [[nodiscard]] const Config& config() const { return config_; }
  /// Both take `normalized` observations, [N, O]. They give [N, A] and [N, 1].
  [[nodiscard]] const Perceptron& actor() const { return actor_; }
  [[nodiscard]] const Perceptron& critic() const { return critic_; }
  /// [A], and the parameter that it is a function of.
  [[nodiscard]] at::Tensor deviation() const;
  [[nodiscard]] const Parameter& deviation_parameter() const { return *deviation_; }

  /// The networks see (observation - mean) * scale, with both of shape [O]. Without normalisation
  /// they are 0 and 1.
  [[nodiscard]] at::Tensor observation_mean() const;
  [[nodiscard]] at::Tensor observation_scale() const;
  /// [..., O]. Without normalisation it is its argument.
  [[nodiscard]] at::Tensor normalized(const at::Tensor& observations) const;
  /// Merges the mean and the biased variance, each [O], of `count` more observations into the
  /// running ones.
  void absorb_moments(const at::Tensor& mean, const at::Tensor& variance, std::int64_t count);
  /// Whether it normalises and has absorbed any. It waits for the device.
  [[nodiscard]] bool has_moments() const;
  /// Null without normalisation.
  [[nodiscard]] const RunningMoments* moments() const { return moments_ ? &*moments_ : nullptr; }

  /// An action is `action_offset() + action_scale() * output`, so that -1 and 1 are its range's
  /// ends. It is not clipped.
  [[nodiscard]] double action_offset() const { return (action_low_ + action_high_) / 2; }
  [[nodiscard]] double action_scale() const { return (action_high_ - action_low_) / 2; }
  [[nodiscard]] Interface interface() const;

 private:
  PolicySpec spec_;
  Config config_;
  double action_low_;
  double action_high_;
  ParameterSet parameters_;
  const Parameter* deviation_;
  Perceptron actor_;
  Perceptron critic_;
  std::optional<RunningMoments> moments_;
};

}  // namespace sinew::mlp
