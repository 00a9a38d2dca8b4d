// Part of loops.cpp: AdamW and the gradient's norm.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

void adamw(const AdamW& task, std::int64_t begin, std::int64_t end) {
  const AdamW update = task;
  along(end - begin, [&](auto lanes) HWY_ATTR {
    lanes.offset += begin;
    const Vector value = lanes.load(update.parameter);
    const Vector grad = hn::MulAdd(value, splat(update.l2_decay),
                                   lanes.load(update.grad) * splat(update.grad_scale));
    Vector first = lanes.load(update.exp_avg);
    first = hn::MulAdd(grad - first, splat(update.one_minus_beta1), first);
    const Vector second = hn::MulAdd(grad * splat(update.one_minus_beta2), grad,
                                     lanes.load(update.exp_avg_sq) * splat(update.beta2));
    const Vector divisor =
        hn::MulAdd(hn::Sqrt(second), splat(update.correction), splat(update.eps));
    const Vector decayed = value * splat(update.decay);
    lanes.store(hn::NegMulAdd(first / divisor, splat(update.step_size), decayed), update.parameter);
    lanes.store(first, update.exp_avg);
    lanes.store(second, update.exp_avg_sq);
  });
}

double sum_of_squares(const float* values, std::int64_t count) {
  // Short runs in float32, added in float64, keep the error independent of the count.
  constexpr std::int64_t kRun = 32 * kLanes;
  double total = 0;
  for (std::int64_t first = 0; first < count; first += kRun) {
    Vector squares = splat(0);
    along(std::min(kRun, count - first), [&](auto lanes) HWY_ATTR {
      const Vector value = lanes.load(values + first);
      squares = hn::MulAdd(value, value, squares);
    });
    total += sum_of(squares);
  }
  return total;
}

}  // namespace
}  // namespace sinew::kernels::simd::HWY_NAMESPACE
