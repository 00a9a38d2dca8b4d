#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string>

#include "base/options.h"
#include "base/random.h"
#include "batch/batch.h"

// What the flow-matching policies share. Time runs from 1, pure noise, to 0, the actions.
namespace sinew {

/// Training times are offset + scale * Beta(alpha, beta).
struct FlowTimes {
  double alpha = 1.5;
  double beta = 1;
  double scale = 0.999;
  double offset = 0.001;
};

/// Two settings of Sinew's own that every flow-matching policy has.
void describe_flow_extras(Options& options, std::string& optimizer_type, std::int64_t& noise_draws);

/// `draws` times per sample, [B * draws], unless the batch has its own `time`. They lie on `device`
/// if it drew them, and otherwise on the CPU.
at::Tensor draw_times(const Batch& batch, std::span<Random> streams, std::int64_t draws,
                      const FlowTimes& times, c10::Device device = c10::kCPU);

/// `draws` noises per sample, [B * draws, rows, width], unless the batch has its own `noise`.
at::Tensor draw_noise(const Batch& batch, std::span<Random> streams, std::int64_t draws,
                      std::int64_t rows, std::int64_t width);

/// 1, 1 - 1/steps, ..., 1/steps.
at::Tensor sampler_times(std::int64_t steps);

/// time [S] to the sines and then the cosines [S, width] of geometrically spaced periods. The
/// shortest need double precision, so `time` must be on the CPU or a card that drew it.
at::Tensor embed_time(const at::Tensor& time, std::int64_t width, double min_period,
                      double max_period);

}  // namespace sinew
