#include "kernels/matrix_rate.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "base/progress.h"
#include "device/transfer.h"
#include "kernels/matmul.h"

namespace sinew::kernels {
namespace {

/// In rising order, after one run that is not timed.
std::vector<double> seconds_of_runs(const std::function<void()>& product, c10::Device device,
                                    const std::function<void()>& line_up) {
  constexpr double kTrialSeconds = 0.15;
  product();
  synchronize(device);
  if (line_up) line_up();
  std::vector<double> seconds;
  for (const Stopwatch trial; seconds.size() < 2 || trial.seconds() < kTrialSeconds;) {
    const Stopwatch run;
    product();
    synchronize(device);
    seconds.push_back(run.seconds());
  }
  std::ranges::sort(seconds);
  return seconds;
}

}  // namespace

double matrix_rate(const Placement& placement, const std::function<void()>& line_up) {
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
      const std::vector<double> seconds = seconds_of_runs(product, placement.device, line_up);
      // The fastest run may be the one that the others had left the machine to.
      best = std::max(best, flops / seconds[line_up ? seconds.size() / 2 : 0] / 1e9);
    };
    measure([&] { at::linear(x, weight); });
    if (!PackedMatrix::supports(weight)) continue;
    const PackedMatrix packed(weight, placement.precision);
    measure([&] { static_cast<void>(packed.multiply(x, {})); });
  }
  return best;
}

}  // namespace sinew::kernels
