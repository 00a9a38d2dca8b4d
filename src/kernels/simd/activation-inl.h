// Part of loops.cpp: GELU, SiLU and softmax.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

constexpr float kLog2E = std::numbers::log2e_v<float>;

// The tanh form of GELU is x sigmoid(x (kGeluLinear + kGeluCubic x^2)).
constexpr float kGeluLinear = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

struct Activated {
  Vector value;
  Vector slope;
};

/// The normal distribution's tail beyond |x| is exp(-x^2 / 2) times a polynomial in
/// 1 / (1 + 0.33 |x|), which is fitted so that GELU is within 4e-9 before rounding.
HWY_INLINE Activated gelu_at(Vector x) {
  constexpr float kDensityAtZero = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
  const Vector bell = exp2_of_negative(x * x * splat(-kLog2E / 2));
  const Vector t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.33F), splat(1));
  Vector series = hn::MulAdd(splat(0.0446419157F), t, splat(-0.216292962F));
  series = hn::MulAdd(series, t, splat(0.322820246F));
  series = hn::MulAdd(series, t, splat(-0.0805788562F));
  series = hn::MulAdd(series, t, splat(0.176001921F));
  series = hn::MulAdd(series, t, splat(0.120981924F));
  series = hn::MulAdd(series, t, splat(0.13242583F));
  const Vector tail = series * t * bell;
  const Vector below = hn::IfNegativeThenElse(x, tail, splat(1) - tail);
  return {x * below, hn::MulAdd(x * bell, splat(kDensityAtZero), below)};
}

HWY_INLINE Activated gelu_tanh_at(Vector x) {
  const Vector square = x * x;
  const Vector tail = exp2_of_negative(
      hn::Abs(x) * hn::MulAdd(square, splat(-kLog2E * kGeluCubic), splat(-kLog2E * kGeluLinear)));
  const Vector upper = splat(1) / (splat(1) + tail);
  const Vector lower = tail * upper;
  const Vector sigmoid = hn::IfNegativeThenElse(x, lower, upper);
  const Vector inner_slope = hn::MulAdd(square, splat(3 * kGeluCubic), splat(kGeluLinear));
  return {x * sigmoid, hn::MulAdd(x * lower * upper, inner_slope, sigmoid)};
}

HWY_INLINE Activated silu_at(Vector x) {
  const Vector tail = exp2_of_negative(hn::Abs(x) * splat(-kLog2E));
  const Vector upper = splat(1) / (splat(1) + tail);
  const Vector lower = tail * upper;
  const Vector sigmoid = hn::IfNegativeThenElse(x, lower, upper);
  return {x * sigmoid, hn::MulAdd(x * lower, upper, sigmoid)};
}

template <Activated (*Activation)(Vector)>
void ungated(Extent extent, Input x, Output y) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    along(extent.columns,
          [&](auto lanes) HWY_ATTR { lanes.store(Activation(lanes.load(x[row])).value, y[row]); });
  }
}

template <Activated (*Activation)(Vector)>
void ungated_backward(Extent extent, Input grad, Input x, Output grad_x) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    along(extent.columns, [&](auto lanes) HWY_ATTR {
      lanes.store(lanes.load(grad[row]) * Activation(lanes.load(x[row])).slope, grad_x[row]);
    });
  }
}

template <Activated (*Activation)(Vector)>
void gated(Extent extent, Input gate_up, Output y) {
  const Input up = gate_up.from(0, extent.columns);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    along(extent.columns, [&](auto lanes) HWY_ATTR {
      lanes.store(Activation(lanes.load(gate_up[row])).value * lanes.load(up[row]), y[row]);
    });
  }
}

template <Activated (*Activation)(Vector)>
void gated_backward(Extent extent, Input grad, Input gate_up, Output grad_gate_up) {
  const Input up = gate_up.from(0, extent.columns);
  const Output grad_up = grad_gate_up.from(0, extent.columns);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    along(extent.columns, [&](auto lanes) HWY_ATTR {
      const Activated gate = Activation(lanes.load(gate_up[row]));
      const Vector incoming = lanes.load(grad[row]);
      lanes.store(incoming * lanes.load(up[row]) * gate.slope, grad_gate_up[row]);
      lanes.store(incoming * gate.value, grad_up[row]);
    });
  }
}

template <int Width>
HWY_INLINE void softmax_of_columns(std::int64_t rows, float scale, Output scores, float* shares) {
  const auto for_each_vector = [](const auto& visit) HWY_ATTR {
#pragma GCC unroll 2
    for (int j = 0; j < Width; ++j) visit(j, WholeLanes{j * kLanes});
  };
  std::array<Vector, Width> largest;
  std::array<Vector, Width> totals;
  for_each_vector([&](int j, WholeLanes lanes) HWY_ATTR {
    largest[j] = lanes.load(scores[0]);
    totals[j] = splat(0);
  });
  for (std::int64_t row = 1; row < rows; ++row) {
    for_each_vector([&](int j, WholeLanes lanes)
                        HWY_ATTR { largest[j] = hn::Max(largest[j], lanes.load(scores[row])); });
  }
  const Vector to_exponent = splat(scale * kLog2E);
  for (std::int64_t row = 0; row < rows; ++row) {
    for_each_vector([&](int j, WholeLanes lanes) HWY_ATTR {
      const Vector weight = exp2_of_negative((lanes.load(scores[row]) - largest[j]) * to_exponent);
      lanes.store(weight, scores[row]);
      totals[j] += weight;
    });
  }
  for_each_vector([&](int j, WholeLanes lanes)
                      HWY_ATTR { lanes.store(splat(1) / totals[j], shares); });
}

void softmax(Extent extent, float scale, Output scores, float* shares) {
  std::int64_t column = 0;
  for (; column + kLanes < extent.columns; column += 2 * kLanes) {
    softmax_of_columns<2>(extent.rows, scale, scores.from(0, column), shares + column);
  }
  if (column < extent.columns) {
    softmax_of_columns<1>(extent.rows, scale, scores.from(0, column), shares + column);
  }
}

void scale_rows(Extent extent, const float* factors, Output rows) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    const Vector factor = splat(factors[row]);
    along(extent.columns,
          [&](auto lanes) HWY_ATTR { lanes.store(lanes.load(rows[row]) * factor, rows[row]); });
  }
}

void softmax_backward(Extent extent, float scale, Output weights, const float* shares,
                      Output grad) {
  for (std::int64_t column = 0; column < extent.columns; column += kLanes) {
    const WholeLanes lanes{column};
    const Vector share = lanes.load(shares);
    Vector mean = splat(0);
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      const Vector probability = lanes.load(weights[row]) * share;
      lanes.store(probability, weights[row]);
      mean = hn::MulAdd(probability, lanes.load(grad[row]), mean);
    }
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      const Vector weight = lanes.load(weights[row]) * splat(scale);
      lanes.store((lanes.load(grad[row]) - mean) * weight, grad[row]);
    }
  }
}

}  // namespace
}  // namespace sinew::kernels::simd::HWY_NAMESPACE
