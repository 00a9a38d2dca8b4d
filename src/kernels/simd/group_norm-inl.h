// Part of loops.cpp: a group norm with the Mish and the modulation that follow it.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE Activated mish_at(Vector x) {
  // tanh(softplus(x)) is n / (n + 2) with n = e^x (e^x + 2). Above zero, both are over e^2x.
  const Vector tail = exp2_of_negative(hn::Abs(x) * splat(-kLog2E));
  const Vector above =
      hn::IfNegativeThenElse(x, tail * (tail + splat(2)), hn::MulAdd(tail, splat(2), splat(1)));
  const Vector gap = hn::IfNegativeThenElse(x, splat(2), (tail + tail) * tail);
  const Vector gate = above / (above + gap);
  const Vector sigmoid = hn::IfNegativeThenElse(x, tail, splat(1)) / (splat(1) + tail);
  return {x * gate, hn::MulAdd(x * sigmoid, hn::NegMulAdd(gate, gate, splat(1)), gate)};
}

struct GroupMoments {
  Vector mean;
  Vector inverse_deviation;

  [[nodiscard]] HWY_INLINE Vector standardize(Vector x) const {
    return (x - mean) * inverse_deviation;
  }
};

HWY_INLINE GroupMoments moments_of_group(const Group& group) {
  const auto mean_of = [&](const auto& term) HWY_ATTR {
    Vector total = splat(0);
    along(group.extent.columns, [&](auto lanes) HWY_ATTR {
      Vector sum = splat(0);
      for (std::int64_t row = 0; row < group.extent.rows; ++row) {
        sum += term(lanes.load(group.x[row]));
      }
      total += lanes.keep(sum);
    });
    return sum_of(total) / static_cast<float>(group.extent.rows * group.extent.columns);
  };
  const Vector mean = splat(mean_of([](Vector x) HWY_ATTR { return x; }));
  const float variance = mean_of([&](Vector x) HWY_ATTR { return (x - mean) * (x - mean); });
  return {mean, splat(1 / std::sqrt(variance + group.eps))};
}

void group_norm_mish(const Group& task, Output y) {
  const Group group = task;
  const GroupMoments moments = moments_of_group(group);
  for (std::int64_t row = 0; row < group.extent.rows; ++row) {
    along(group.extent.columns, [&](auto lanes) HWY_ATTR {
      const Vector unit = moments.standardize(lanes.load(group.x[row]));
      Vector value =
          mish_at(hn::MulAdd(unit, lanes.load(group.gain), lanes.load(group.bias))).value;
      if (group.scale != nullptr) value *= lanes.load(group.scale);
      if (group.shift != nullptr) value += lanes.load(group.shift);
      lanes.store(value, y[row]);
    });
  }
}

void group_norm_mish_backward(const Group& group, Input grad, const GroupGradients& gradients) {
  const GroupMoments moments = moments_of_group(group);
  // The gradient of the standardised values waits in `gradients.x` for these two sums of it.
  Vector total = splat(0);
  Vector along_unit = splat(0);
  along(group.extent.columns, [&](auto lanes) HWY_ATTR {
    const Vector gain = lanes.load(group.gain);
    const Vector bias = lanes.load(group.bias);
    const Vector scale = group.scale != nullptr ? lanes.load(group.scale) : splat(1);
    Vector of_gain = splat(0);
    Vector of_bias = splat(0);
    Vector of_scale = splat(0);
    Vector of_shift = splat(0);
    for (std::int64_t row = 0; row < group.extent.rows; ++row) {
      const Vector unit = lanes.keep(moments.standardize(lanes.load(group.x[row])));
      const Activated mish = mish_at(hn::MulAdd(unit, gain, bias));
      const Vector incoming = lanes.load(grad[row]);
      const Vector inner = incoming * scale * mish.slope;
      of_shift += incoming;
      of_scale = hn::MulAdd(incoming, mish.value, of_scale);
      of_bias += inner;
      of_gain = hn::MulAdd(inner, unit, of_gain);
      lanes.store(inner * gain, gradients.x[row]);
    }
    lanes.store(of_gain, gradients.gain);
    lanes.store(of_bias, gradients.bias);
    lanes.store(of_scale, gradients.scale);
    lanes.store(of_shift, gradients.shift);
    total = hn::MulAdd(of_bias, gain, total);
    along_unit = hn::MulAdd(of_gain, gain, along_unit);
  });
  const auto count = static_cast<float>(group.extent.rows * group.extent.columns);
  const Vector mean = splat(sum_of(total) / count);
  const Vector slope = splat(sum_of(along_unit) / count);
  for (std::int64_t row = 0; row < group.extent.rows; ++row) {
    along(group.extent.columns, [&](auto lanes) HWY_ATTR {
      const Vector unit = moments.standardize(lanes.load(group.x[row]));
      const Vector centered = hn::NegMulAdd(unit, slope, lanes.load(gradients.x[row]) - mean);
      lanes.store(centered * moments.inverse_deviation, gradients.x[row]);
    });
  }
}

}  // namespace
}  // namespace sinew::kernels::simd::HWY_NAMESPACE
