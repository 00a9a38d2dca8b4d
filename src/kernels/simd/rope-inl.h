// Part of loops.cpp: the rotary position embedding.

namespace sinew::kernels::simd::HWY_NAMESPACE {
namespace {

void rotate(const Rotation& task, Input x, Output y) {
  const Rotation rotation = task;
  const std::int64_t half = rotation.head_dim / 2;
  for (std::int64_t token = 0; token < rotation.tokens; ++token) {
    const Input heads{x[token], rotation.head_dim};
    const Output turned{y[token], rotation.head_dim};
    along(half, [&](auto lanes) HWY_ATTR {
      const Vector cos = lanes.load(rotation.cos[token]);
      const Vector sin = lanes.load(rotation.sin[token]) * splat(rotation.direction);
      for (std::int64_t head = 0; head < rotation.heads; ++head) {
        const Vector first = lanes.load(heads[head]);
        const Vector second = lanes.load(heads[head] + half);
        lanes.store(hn::NegMulAdd(second, sin, first * cos), turned[head]);
        lanes.store(hn::MulAdd(first, sin, second * cos), turned[head] + half);
      }
    });
  }
}

}  // namespace
}  // namespace sinew::kernels::simd::HWY_NAMESPACE
