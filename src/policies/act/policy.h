#pragma once

#include <memory>
#include <span>
#include <vector>

#include "device/graph_cache.h"
#include "layers/parameters.h"
#include "policies/act/config.h"
#include "policies/act/model.h"
#include "policies/feature_cache.h"
#include "policies/policy.h"
#include "policies/processors.h"

namespace sinew::act {

/// The model between its processors. Its parameters are declared, and left to the caller to load.
class ActPolicy final : public Policy {
 public:
  ActPolicy(PolicySpec spec, Settings settings, Processors processors);

  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }
  at::Tensor predict(const Batch& observations, std::span<Random> streams) override {
    return predict_first(observations, streams, spec_.chunk_size);
  }
  at::Tensor predict_first(const Batch& observations, std::span<Random> streams,
                           std::int64_t rows) override;
  /// While gradients are recorded it is LeRobot's training mode, with dropout and the VAE, and a
  /// `noise` [B, latent_dim] replaces the latent's draw. Otherwise it is the L1 error of `predict`.
  at::Tensor loss(const Batch& samples, std::span<Random> streams) override;
  void cache_features(const FeatureCacheOptions& options, std::int64_t frames) override;
  ParameterSet& parameters() override { return parameters_; }
  [[nodiscard]] TrainingPreset training_preset() const override;
  [[nodiscard]] WeightFile weight_file() const override;
  void save_settings(const fs::path& folder, const fs::path& final_folder) const override;

  /// Null for a robot without cameras.
  ResNet* backbone() { return model_.backbone(); }

 private:
  /// The checked inputs, on the CPU: the state, the environment's state, then each camera.
  [[nodiscard]] std::vector<at::Tensor> inputs_of(const Batch& batch);
  /// From those inputs, wherever they are. `cache` may be null.
  Observations observe(std::span<const at::Tensor> inputs, FeatureCache* cache);
  [[nodiscard]] at::Tensor normalized_pictures(std::size_t camera,
                                               const at::Tensor& pictures) const;
  [[nodiscard]] at::Tensor on_device(const at::Tensor& tensor) const;

  PolicySpec spec_;
  Features cameras_;
  Settings settings_;
  Processors processors_;
  ParameterSet parameters_;
  Model model_;
  GraphCache graphs_;
  std::unique_ptr<FeatureCache> feature_cache_;
  bool has_warned_of_size_ = false;
};

}  // namespace sinew::act
