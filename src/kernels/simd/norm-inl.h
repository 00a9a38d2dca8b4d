// Part of loops.cpp: norms and the gated residual.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

/// A row is normalised as (x - mean) * scale.
struct Moments {
  Vector mean;
  Vector scale;
};

HWY_INLINE Moments moments_of(const Norm& norm, const float* x) {
  const std::int64_t width = norm.extent.columns;
  const float share = 1 / static_cast<float>(width);
  Vector mean = splat(0);
  if (norm.centered) {
    along(width, [&](auto lanes) HWY_ATTR { mean += lanes.load(x); });
    mean = splat(sum_of(mean) * share);
  }
  Vector squares = splat(0);
  along(width, [&](auto lanes) HWY_ATTR {
    const Vector deviation = lanes.keep(lanes.load(x) - mean);
    squares = hn::MulAdd(deviation, deviation, squares);
  });
  return {mean, splat(1 / std::sqrt((sum_of(squares) * share) + norm.eps))};
}

// A short row's moments are one long chain of dependent instructions. Those of several rows, taken
// before any is used, overlap.
constexpr std::int64_t kNormRows = 8;

template <class Visit>
HWY_INLINE void with_moments(const Norm& norm, const Visit& visit) {
  for (std::int64_t first = 0; first < norm.extent.rows; first += kNormRows) {
    const std::int64_t count = std::min(kNormRows, norm.extent.rows - first);
    std::array<Moments, kNormRows> moments;
    for (std::int64_t i = 0; i < count; ++i) moments[i] = moments_of(norm, norm.x[first + i]);
    for (std::int64_t i = 0; i < count; ++i) visit(first + i, moments[i]);
  }
}

void norm(const Norm& task, const float* shift, Output y) {
  const Norm norm = task;  // A copy cannot alias what is stored, so it stays in registers.
  with_moments(norm, [&](std::int64_t row, const Moments& moments) HWY_ATTR {
    along(norm.extent.columns, [&](auto lanes) HWY_ATTR {
      const Vector normed = (lanes.load(norm.x[row]) - moments.mean) * moments.scale;
      const Vector gain = lanes.load(norm.gain) + splat(norm.gain_offset);
      lanes.store(hn::MulAdd(normed, gain, shift == nullptr ? splat(0) : lanes.load(shift)),
                  y[row]);
    });
  });
}

void norm_backward(const Norm& task, Input grad, const NormGradients& targets) {
  const Norm norm = task;
  const NormGradients gradients = targets;
  const float share = 1 / static_cast<float>(norm.extent.columns);
  with_moments(norm, [&](std::int64_t row, const Moments& moments) HWY_ATTR {
    const auto normed = [&](auto lanes) HWY_ATTR {
      return (lanes.load(norm.x[row]) - moments.mean) * moments.scale;
    };
    const auto grad_normed = [&](auto lanes) HWY_ATTR {
      return lanes.load(grad[row]) * (lanes.load(norm.gain) + splat(norm.gain_offset));
    };
    Vector mean = splat(0);
    Vector projection = splat(0);
    along(norm.extent.columns, [&](auto lanes) HWY_ATTR {
      const Vector incoming = lanes.load(grad[row]);
      const Vector value = normed(lanes);
      mean += grad_normed(lanes);
      projection = hn::MulAdd(grad_normed(lanes), value, projection);
      lanes.store(hn::MulAdd(incoming, value, lanes.load(gradients.gain)), gradients.gain);
      lanes.store(incoming + lanes.load(gradients.shift), gradients.shift);
    });
    mean = splat(norm.centered ? sum_of(mean) * share : 0);
    projection = splat(sum_of(projection) * share);
    along(norm.extent.columns, [&](auto lanes) HWY_ATTR {
      const Vector across = hn::NegMulAdd(normed(lanes), projection, grad_normed(lanes) - mean);
      lanes.store(across * moments.scale, gradients.x[row]);
    });
  });
}

void gated_residual(Extent extent, Input x, Input branch, const float* gate, Output y) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    along(extent.columns, [&](auto lanes) HWY_ATTR {
      lanes.store(hn::MulAdd(lanes.load(branch[row]), lanes.load(gate), lanes.load(x[row])),
                  y[row]);
    });
  }
}

void gated_residual_backward(Extent extent, Input grad, Input branch, const float* gate,
                             Output grad_branch, float* grad_gate) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    along(extent.columns, [&](auto lanes) HWY_ATTR {
      const Vector incoming = lanes.load(grad[row]);
      lanes.store(incoming * lanes.load(gate), grad_branch[row]);
      lanes.store(hn::MulAdd(incoming, lanes.load(branch[row]), lanes.load(grad_gate)), grad_gate);
    });
  }
}

}  // namespace
}  // namespace sinew::kernels::simd::HWY_NAMESPACE
