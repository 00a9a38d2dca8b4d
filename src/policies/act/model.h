#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "layers/resnet.h"
#include "policies/act/transformer.h"

namespace sinew::act {

inline constexpr std::string_view kBackbonePrefix = "model.backbone.";

/// What the robot has. A size of 0 means that it lacks that vector.
struct Robot {
  bool has_cameras = false;
  std::int64_t state_size = 0;
  std::int64_t environment_size = 0;
  std::int64_t action_size = 0;
};

/// Normalised, and undefined where the robot lacks them.
struct Observations {
  at::Tensor state;
  at::Tensor environment;
  /// The backbone's output for each camera, [B, rows, columns, channels].
  std::vector<at::Tensor> features;

  [[nodiscard]] const at::Tensor& any() const {
    return features.empty() ? environment : features[0];
  }
};

/// The normal distribution of a latent code, as two tensors [B, latent_dim].
struct Posterior {
  at::Tensor mean;
  at::Tensor log_variance;

  [[nodiscard]] at::Tensor sample(const at::Tensor& noise) const;
  /// From the standard normal, averaged over the batch.
  [[nodiscard]] at::Tensor divergence() const;
};

/// Reads the true actions in training. It is not loaded for inference.
class VaeEncoder {
 public:
  VaeEncoder(const Scope& scope, const Architecture& sizes, const Robot& robot);
  /// actions [B, chunk, A], and `valid`, bool [B, chunk].
  Posterior operator()(const at::Tensor& state, const at::Tensor& actions, const at::Tensor& valid,
                       const Dropout& dropout) const;

 private:
  Encoder encoder_;
  const Parameter* class_token_;
  std::optional<Linear> state_projection_;
  Linear action_projection_;
  Linear output_;
  const Parameter* positions_;
};

/// The Action Chunking Transformer (Zhao et al., 2023).
class Model {
 public:
  Model(ParameterSet& parameters, const Architecture& sizes, const Robot& robot)
      : Model(Scope(parameters) / "model", sizes, robot) {}

  /// Null where there is none.
  [[nodiscard]] const VaeEncoder* vae_encoder() const { return vae_ ? &*vae_ : nullptr; }
  ResNet* backbone() { return backbone_ ? &*backbone_ : nullptr; }

  /// The first `rows` of each chunk, [B, rows, A]. An undefined `latent` stands for zeros.
  [[nodiscard]] at::Tensor actions(const Observations& observations, const at::Tensor& latent,
                                   std::int64_t rows, const Dropout& dropout) const;

 private:
  Model(const Scope& scope, const Architecture& sizes, const Robot& robot);

  [[nodiscard]] Memory encode(const Observations& observations, const at::Tensor& latent,
                              const Dropout& dropout) const;

  std::int64_t latent_size_;
  // In PyTorch's order.
  std::optional<VaeEncoder> vae_;
  std::optional<ResNet> backbone_;
  Encoder encoder_;
  Decoder decoder_;
  std::optional<Linear> state_projection_;
  std::optional<Linear> environment_projection_;
  Linear latent_projection_;
  std::optional<Linear> feature_projection_;
  const Parameter* vector_positions_;
  const Parameter* chunk_positions_;
  Linear head_;
};

}  // namespace sinew::act
