#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "policies/diffusion/config.h"

namespace sinew::diffusion {

/// Adding noise, and taking it away again by DDPM (Ho et al., 2020) or DDIM (Song et al., 2021).
/// The coefficients are rounded to float32 where the `diffusers` package rounds them.
class NoiseSchedule {
 public:
  explicit NoiseSchedule(const NoiseConfig& config);

  /// `clean` and `noise` [B, T, A] mixed at `levels` [B], integers. All are on the CPU.
  [[nodiscard]] at::Tensor add_noise(const at::Tensor& clean, const at::Tensor& noise,
                                     const at::Tensor& levels) const;

  /// The level at which each step of the sampler starts, on the CPU.
  [[nodiscard]] const at::Tensor& sampler_levels() const { return sampler_levels_; }
  /// How many of the first steps add fresh noise: none in DDIM, and all but the last in DDPM.
  [[nodiscard]] std::int64_t noisy_steps() const;

  /// One step of the sampler from `x`, given the U-Net's `prediction`. `fresh` is normal noise for
  /// one of the `noisy_steps`, and otherwise undefined.
  [[nodiscard]] at::Tensor denoise(std::int64_t step, const at::Tensor& x,
                                   const at::Tensor& prediction, const at::Tensor& fresh) const;

 private:
  NoiseConfig config_;
  /// The share of the clean actions' variance that is left at each level.
  at::Tensor signal_;
  at::Tensor sampler_levels_;
  /// `signal_` at the start of each step, and 1 after the last.
  std::vector<float> step_signal_;
};

}  // namespace sinew::diffusion
