#pragma once

#include <c10/macros/Macros.h>

#include <cmath>
#include <cstdint>

namespace sinew::kernels::cuda {

/// `Random` of base/random.h, step for step, so that a card draws what the host would. A test holds
/// the two together.
struct CardRandom {
  std::uint64_t state;

  C10_HOST_DEVICE double uniform() {
    std::uint64_t z = state += 0x9E3779B97F4A7C15;
    z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27U)) * 0x94D049BB133111EB;
    return static_cast<double>((z ^ (z >> 31U)) >> 11U) * 0x1p-53;
  }

  C10_HOST_DEVICE double normal() {
    constexpr double kTurn = 6.283185307179586;
    const double radius = ::sqrt(-2 * ::log(1 - uniform()));
    return radius * ::cos(kTurn * uniform());
  }

  C10_HOST_DEVICE double gamma(double shape) {
    const double boost = shape < 1 ? ::pow(1 - uniform(), 1 / shape) : 1;
    const double d = (shape < 1 ? shape + 1 : shape) - (1.0 / 3);
    while (true) {
      const double x = normal();
      const double v = ::pow(1 + (x / ::sqrt(9 * d)), 3.0);
      if (v > 0 && ::log(1 - uniform()) < (x * x / 2) + d - (d * v) + (d * ::log(v))) {
        return boost * (d * v);
      }
    }
  }
};

/// `draws` values of offset + scale * Beta(alpha, beta) from each stream. Unlike the other kernels
/// it computes in float64, as the host does: there are only a few values.
struct BetaKernel {
  int streams;
  int draws;
  double alpha;
  double beta;
  double scale;
  double offset;
  const std::int64_t* states;
  float* result;

  [[nodiscard]] C10_HOST_DEVICE int items() const { return streams; }

  C10_HOST_DEVICE void operator()(int item) const {
    CardRandom random{static_cast<std::uint64_t>(states[item])};
    for (int i = 0; i < draws; ++i) {
      const double x = random.gamma(alpha);
      const double share = x / (x + random.gamma(beta));
      result[(item * draws) + i] = static_cast<float>(offset + (scale * share));
    }
  }
};

}  // namespace sinew::kernels::cuda
