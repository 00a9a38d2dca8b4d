#include "policies/flow.h"

#include <ATen/ATen.h>

#include <numbers>

#include "device/transfer.h"
#include "kernels/sampling.h"
#include "policies/inputs.h"

namespace sinew {
namespace {

/// [times, frequencies] in float32: their products, less whole numbers. Rounding a plain product of
/// hundreds would cost two digits of its sine. The factors' first 12 bits multiply exactly, and so
/// the whole turns can go before anything is rounded. `frequency` is float64, on the CPU.
at::Tensor partial_turns(const at::Tensor& time, const at::Tensor& frequency) {
  constexpr double kSteps = 1U << 12U;
  const auto [mantissa, exponent] = at::frexp(frequency);
  const at::Tensor coarse = (mantissa * kSteps).round() / kSteps * at::exp2(exponent);
  const at::Tensor parts =
      to_device(at::stack({coarse, frequency - coarse, frequency}).to(at::kFloat), time.device());
  const at::Tensor early = (time * kSteps).round() / kSteps;
  return at::outer(early, parts[0]).frac() + at::outer(early, parts[1]) +
         at::outer(time - early, parts[2]);
}

}  // namespace

void describe_flow_extras(Options& options, std::string& optimizer_type,
                          std::int64_t& noise_draws) {
  options
      .add("optimizer_type", optimizer_type,
           "muon updates the hidden matrices with Muon, and the rest with AdamW")
      .one_of({"adamw", "muon"});
  options
      .add("noise_draws", noise_draws,
           "noises and times per training sample, which share its encoded prefix")
      .at_least(1)
      .at_most(256);
}

at::Tensor draw_times(const Batch& batch, std::span<Random> streams, std::int64_t draws,
                      const FlowTimes& times, c10::Device device) {
  if (batch.contains("time")) return values_of(batch, "time", {});
  return kernels::beta_draws(streams, draws, {times.alpha, times.beta, times.scale, times.offset},
                             device);
}

at::Tensor draw_noise(const Batch& batch, std::span<Random> streams, std::int64_t draws,
                      std::int64_t rows, std::int64_t width) {
  if (batch.contains("noise")) return values_of(batch, "noise", {rows, width});
  return normal_draws(streams, {draws, rows, width}).flatten(0, 1);
}

at::Tensor sampler_times(std::int64_t steps) {
  return (1 + (at::arange(steps, at::kDouble) * (-1 / static_cast<double>(steps)))).to(at::kFloat);
}

at::Tensor embed_time(const at::Tensor& time, std::int64_t width, double min_period,
                      double max_period) {
  const at::Tensor fraction = at::linspace(0, 1, width / 2, at::kDouble);
  const at::Tensor period = min_period * at::pow(max_period / min_period, fraction);
  const at::Tensor angle = time.is_cpu()
                               ? at::outer(time.to(at::kDouble), 2 * std::numbers::pi / period)
                               : 2 * std::numbers::pi * partial_turns(time, 1 / period);
  return at::cat({angle.sin(), angle.cos()}, 1).to(at::kFloat);
}

}  // namespace sinew
