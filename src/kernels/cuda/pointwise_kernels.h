#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/cuda/packs.h"

namespace sinew::kernels::cuda {

enum class Activation : std::uint8_t { kGelu, kGeluTanh, kSilu };

/// An activation at one point.
struct Activated {
  float value;
  float slope;

  C10_HOST_DEVICE static Activated at(Activation activation, float x) {
    if (activation == Activation::kGelu) {
      constexpr float kRootOfHalf = 0.7071067812F;
      constexpr float kDensityAtZero = 0.3989422804F;
      const float below = 0.5F * erfcf(-x * kRootOfHalf);
      return {x * below, below + (x * kDensityAtZero * expf(-0.5F * x * x))};
    }
    // The others are x * sigmoid(p(x)) for an odd polynomial p.
    constexpr float kGeluLinear = 1.5957691216F;
    constexpr float kGeluCubic = 0.044715F * kGeluLinear;
    const float linear = activation == Activation::kSilu ? 1 : kGeluLinear;
    const float cubic = activation == Activation::kSilu ? 0 : kGeluCubic;
    const float sigmoid = 1 / (1 + expf(-x * (linear + (cubic * x * x))));
    return {x * sigmoid, sigmoid + (x * sigmoid * (1 - sigmoid) * (linear + (3 * cubic * x * x)))};
  }
};

/// activation(x), or, if it is gated, activation(left half of x) * right half of x.
struct ActivationKernel {
  int rows;
  /// Of the result.
  int packs;
  Activation activation;
  bool is_gated;
  Rows x;
  Rows result;

  [[nodiscard]] C10_HOST_DEVICE int items() const { return rows * packs; }

  C10_HOST_DEVICE void operator()(int item) const {
    const int row = item / packs;
    const int pack = item % packs;
    const Pack gate = x.load(row, pack);
    const Pack up = is_gated ? x.load(row, packs + pack) : make_pack([](int) { return 1; });
    result.store(row, pack, make_pack([&](int i) {
                   return Activated::at(activation, gate[i]).value * up[i];
                 }));
  }
};

struct ActivationBackwardKernel {
  int rows;
  /// Of `grad`.
  int packs;
  Activation activation;
  bool is_gated;
  Rows x;
  Rows grad;
  Rows grad_x;

  [[nodiscard]] C10_HOST_DEVICE int items() const { return rows * packs; }

  C10_HOST_DEVICE void operator()(int item) const {
    const int row = item / packs;
    const int pack = item % packs;
    const Pack gate = x.load(row, pack);
    const Pack up = is_gated ? x.load(row, packs + pack) : make_pack([](int) { return 1; });
    const Pack g = grad.load(row, pack);
    Pack grad_gate;
    Pack grad_up;
    for (int i = 0; i < kPackSize; ++i) {
      const Activated activated = Activated::at(activation, gate[i]);
      grad_gate[i] = g[i] * up[i] * activated.slope;
      grad_up[i] = g[i] * activated.value;
    }
    grad_x.store(row, pack, grad_gate);
    if (is_gated) grad_x.store(row, packs + pack, grad_up);
  }
};

/// Rotates each head's first half with its second. The backward pass is the opposite direction.
struct RopeKernel {
  int tokens;
  int heads;
  /// In half a head.
  int packs;
  float direction;
  Rows x;
  Rows cos;
  Rows sin;
  Rows result;

  [[nodiscard]] C10_HOST_DEVICE int items() const { return tokens * heads * packs; }

  C10_HOST_DEVICE void operator()(int item) const {
    const int token = item / (heads * packs);
    const int angle = item % packs;
    const int pack = (item / packs % heads * 2 * packs) + angle;
    const Pack a = x.load(token, pack);
    const Pack b = x.load(token, pack + packs);
    const Pack c = cos.load(token, angle);
    const Pack s = sin.load(token, angle);
    result.store(token, pack,
                 make_pack([&](int i) { return (a[i] * c[i]) - (direction * b[i] * s[i]); }));
    result.store(token, pack + packs,
                 make_pack([&](int i) { return (b[i] * c[i]) + (direction * a[i] * s[i]); }));
  }
};

}  // namespace sinew::kernels::cuda
