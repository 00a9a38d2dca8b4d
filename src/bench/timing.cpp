#include "bench/timing.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "base/progress.h"
#include "device/transfer.h"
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

double measure_matrix_rate(const Placement& placement) {
  // Tokens, inputs and outputs of SigLIP's MLP and of Gemma's fused Q, K and V. A card needs more.
  using Shapes = std::vector<std::array<std::int64_t, 3>>;
  const bool is_cpu = placement.device.is_cpu();
  const Shapes shapes =
      is_cpu ? Shapes{{512, 1152, 4304}, {560, 2048, 2560}} : Shapes{{8192, 4096, 8192}};
  const auto operands = at::TensorOptions(placement.device)
                            .dtype(is_cpu ? at::kFloat : operand_type(placement.precision));
  double best = 0;
  for (const auto& [tokens, inputs, outputs] : shapes) {
    const at::Tensor x = at::rand({tokens, inputs}, operands);
    const at::Tensor weight = at::rand({outputs, inputs}, operands);
    const auto flops = static_cast<double>(2 * tokens * weight.numel());
    const auto measure = [&](const std::function<void()>& product) {
      const auto finished = [&] {
        product();
        synchronize(placement.device);
      };
      best =
          std::max(best, flops / time_runs({.steps = 2, .seconds = 0.15}, finished).front() / 1e6);
    };
    measure([&] { at::linear(x, weight); });
    if (!kernels::PackedMatrix::supports(weight)) continue;
    const kernels::PackedMatrix packed(weight, placement.precision);
    measure([&] { static_cast<void>(packed.multiply(x, {})); });
  }
  return best;
}

}  // namespace sinew
