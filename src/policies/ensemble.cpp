#include "policies/ensemble.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace sinew {

TemporalEnsemble::TemporalEnsemble(double coefficient)
    : ratio_(std::min(std::exp(coefficient), std::numeric_limits<double>::max())) {}

std::vector<float> TemporalEnsemble::next_action(const at::Tensor& chunk) {
  const auto rows = chunk.accessor<float, 2>();
  steps_.resize(rows.size(0), {.mean = std::vector<double>(rows.size(1))});
  for (std::int64_t row = 0; row < rows.size(0); ++row) {
    Pending& step = steps_[row];
    step.relative_weight = 1 + (ratio_ * step.relative_weight);
    for (std::int64_t i = 0; i < rows.size(1); ++i) {
      step.mean[i] += (rows[row][i] - step.mean[i]) / step.relative_weight;
    }
  }
  std::vector<float> action(steps_.front().mean.begin(), steps_.front().mean.end());
  steps_.pop_front();
  return action;
}

}  // namespace sinew
