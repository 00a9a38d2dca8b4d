#include "bench/timing.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "base/progress.h"
#include "kernels/matmul.h"

namespace sinew {

void TimingOptions::describe(Options& options) {
  options.add("steps", steps, "timed runs, at least").at_least(1).at_most(1e6);
  options.add("seconds", seconds, "time to measure for, at least").at_least(0).at_most(3600);
  options.add("warmup", warmup, "runs before the timed ones").at_least(0).at_most(1e6);
}

std::vector<double> time_runs(const TimingOptions& options, const std::function<void()>& work) {
  for (std::int64_t i = 0; i < options.warmup; ++i) work();
  std::vector<double> times_ms;
  const Stopwatch total;
  while (std::ssize(times_ms) < options.steps || total.seconds() < options.seconds) {
    const Stopwatch run;
    work();
    times_ms.push_back(1e3 * run.seconds());
  }
  std::ranges::sort(times_ms);
  return times_ms;
}

double median_of_sorted(const std::vector<double>& values) {
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double measure_matrix_rate() {
  // Tokens, inputs and outputs of SigLIP's MLP and of Gemma's fused Q, K and V.
  constexpr std::array<std::array<std::int64_t, 3>, 2> kShapes{
      {{512, 1152, 4304}, {560, 2048, 2560}}};
  double best = 0;
  for (const auto& [tokens, inputs, outputs] : kShapes) {
    const at::Tensor x = at::rand({tokens, inputs});
    const at::Tensor weight = at::rand({outputs, inputs});
    const auto flops = static_cast<double>(2 * tokens * weight.numel());
    const auto measure = [&](const std::function<void()>& product) {
      const double fastest_ms = time_runs({.steps = 2, .seconds = 0.15}, product).front();
      best = std::max(best, flops / fastest_ms / 1e6);
    };
    measure([&] { at::linear(x, weight); });
    if (!kernels::PackedMatrix::supports(weight)) continue;
    const kernels::PackedMatrix packed(weight);
    measure([&] { static_cast<void>(packed.multiply(x, {})); });
  }
  return best;
}

}  // namespace sinew
