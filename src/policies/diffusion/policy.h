#pragma once

#include <deque>
#include <span>
#include <vector>

#include "device/graph_cache.h"
#include "policies/diffusion/config.h"
#include "policies/diffusion/encoder.h"
#include "policies/diffusion/noise_schedule.h"
#include "policies/diffusion/unet.h"
#include "policies/policy.h"
#include "policies/processors.h"

namespace sinew::diffusion {

/// LeRobot's Diffusion Policy. A loss that records gradients is in training mode: it crops at
/// random, and batch norms use and follow the batch's statistics.
///
/// Tensors in a batch replace draws: `noise` [B, horizon, A], `time` [B] (a level of noise, from 0)
/// and `step_noise` [B, sampler steps - 1, horizon, A], which DDPM adds between its steps.
class DiffusionPolicy final : public Policy {
 public:
  DiffusionPolicy(PolicySpec spec, Config config, Processors processors);

  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }
  at::Tensor predict(const Batch& observations, std::span<Random> streams) override;
  at::Tensor loss(const Batch& samples, std::span<Random> streams) override;
  ParameterSet& parameters() override { return parameters_; }
  [[nodiscard]] TrainingPreset training_preset() const override { return config_.training; }
  [[nodiscard]] WeightFile weight_file() const override;
  void save_settings(const fs::path& folder, const fs::path& final_folder) const override;

  std::deque<CameraEncoder>& encoders() { return encoders_; }

 private:
  /// On the CPU, in the order of `observed_`: normalised vectors, and pictures as they came.
  std::vector<at::Tensor> observe(const Batch& batch);
  /// The U-Net's condition [B, width], from `observe`'s tensors on the device. It is in training
  /// mode if there are `streams`.
  [[nodiscard]] at::Tensor encode(std::span<const at::Tensor> observed,
                                  std::span<Random> streams) const;
  [[nodiscard]] at::Tensor sample(const at::Tensor& condition, const at::Tensor& noise,
                                  const at::Tensor& step_noise) const;
  [[nodiscard]] at::Tensor levels_for(const Batch& batch, std::span<Random> streams) const;

  PolicySpec spec_;
  Config config_;
  Processors processors_;
  /// The state, the cameras and the environment's state: their order in the condition.
  Features observed_;
  ParameterSet parameters_;
  /// One for each camera, or one for all.
  std::deque<CameraEncoder> encoders_;
  Unet unet_;
  NoiseSchedule schedule_;
  GraphCache graphs_;
  bool has_warned_of_size_ = false;
};

}  // namespace sinew::diffusion
