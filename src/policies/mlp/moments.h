#pragma once

#include <cstdint>

#include "layers/parameters.h"

namespace sinew::mlp {

/// The running mean and variance of observations, as rsl_rl's `EmpiricalNormalization` keeps them.
/// Nothing here reads a value back from the device.
class RunningMoments {
 public:
  /// Declares the buffers `mean` and `variance`, each [size], and `count`.
  RunningMoments(const Scope& scope, std::int64_t size);

  [[nodiscard]] const at::Tensor& mean() const { return mean_->value; }
  [[nodiscard]] const at::Tensor& variance() const { return variance_->value; }
  /// What centred observations are divided by: a little more than their deviation.
  [[nodiscard]] at::Tensor divisor() const;
  /// An int64 scalar.
  [[nodiscard]] at::Tensor count() const;

  /// Merges the mean and the biased variance of `count` more observations.
  void absorb(const at::Tensor& mean, const at::Tensor& variance, std::int64_t count) const;

  /// The buffer `count` for an int64 scalar. Checkpoints hold only float32, so it has two digits in
  /// base 2^24, which are exact up to 2^48.
  static at::Tensor digits_of(const at::Tensor& count);

 private:
  const Parameter* mean_;
  const Parameter* variance_;
  const Parameter* count_;
};

}  // namespace sinew::mlp
