#include "policies/diffusion/noise_schedule.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace sinew::diffusion {
namespace {

double cosine_signal(double time) {
  return std::pow(std::cos((time + 0.008) / 1.008 * std::numbers::pi / 2), 2);
}

double laplace_signal(double time) {
  const double spread = std::log(1 - (2 * std::abs(0.5 - time)) + 1e-6);
  const double ratio = std::exp(-std::copysign(0.5, 0.5 - time) * spread);
  return std::sqrt(ratio / (1 + ratio));
}

at::Tensor betas_of(const NoiseConfig& config) {
  constexpr double kLargestBeta = 0.999;
  const std::int64_t count = config.num_train_timesteps;
  const double first = config.beta_start;
  const double last = config.beta_end;
  const std::string& name = config.beta_schedule;
  if (name == "linear") return at::linspace(first, last, count);
  if (name == "scaled_linear")
    return at::linspace(std::sqrt(first), std::sqrt(last), count).square();
  if (name == "sigmoid") return (at::linspace(-6, 6, count).sigmoid() * (last - first)) + first;
  const auto signal = [&](std::int64_t level) {
    const double time = static_cast<double>(level) / static_cast<double>(count);
    return name == "laplace" ? laplace_signal(time) : cosine_signal(time);
  };
  std::vector<float> betas(count);
  for (std::int64_t i = 0; i < count; ++i) {
    betas[i] = static_cast<float>(std::min(1 - (signal(i + 1) / signal(i)), kLargestBeta));
  }
  return at::tensor(betas);
}

}  // namespace

NoiseSchedule::NoiseSchedule(const NoiseConfig& config)
    : config_(config), signal_((1 - betas_of(config)).cumprod(0)) {
  const std::int64_t steps = config.sampler_steps();
  sampler_levels_ = at::arange(steps - 1, -1, -1, at::kLong) * (config.num_train_timesteps / steps);
  const at::Tensor visited = signal_.index_select(0, sampler_levels_);
  step_signal_.assign(visited.const_data_ptr<float>(), visited.const_data_ptr<float>() + steps);
  step_signal_.push_back(1);
}

at::Tensor NoiseSchedule::add_noise(const at::Tensor& clean, const at::Tensor& noise,
                                    const at::Tensor& levels) const {
  const at::Tensor signal = signal_.index_select(0, levels).view({-1, 1, 1});
  return (signal.sqrt() * clean) + ((1 - signal).sqrt() * noise);
}

std::int64_t NoiseSchedule::noisy_steps() const {
  return config_.noise_scheduler_type == "DDPM" ? config_.sampler_steps() - 1 : 0;
}

at::Tensor NoiseSchedule::denoise(std::int64_t step, const at::Tensor& x,
                                  const at::Tensor& prediction, const at::Tensor& fresh) const {
  const float now = step_signal_[step];
  const float next = step_signal_[step + 1];
  const bool predicts_noise = config_.prediction_type == "epsilon";
  at::Tensor clean =
      predicts_noise ? x.sub(prediction, std::sqrt(1 - now)).div_(std::sqrt(now)) : prediction;
  if (config_.clip_sample)
    clean = clean.clamp(-config_.clip_sample_range, config_.clip_sample_range);

  if (config_.noise_scheduler_type == "DDIM") {
    // The noise is the one that goes with the estimate before it was clipped.
    const at::Tensor noise =
        predicts_noise ? prediction : x.sub(prediction, std::sqrt(now)).div_(std::sqrt(1 - now));
    return (clean * std::sqrt(next)).add_(noise, std::sqrt(1 - next));
  }
  const float kept = now / next;
  at::Tensor result = (clean * (std::sqrt(next) * (1 - kept) / (1 - now)))
                          .add_(x, std::sqrt(kept) * (1 - next) / (1 - now));
  const float variance = std::max((1 - next) / (1 - now) * (1 - kept), 0.0F);
  return fresh.defined() ? result.add_(fresh, std::sqrt(variance)) : result;
}

}  // namespace sinew::diffusion
