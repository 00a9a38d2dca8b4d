#pragma once

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

// Models too large to commit get their weights from a formula, and only digests of their gradients
// are stored. tools/fixtures/formula.py computes the same on the reference's side.
namespace sinew::test {

/// Values in [-1, 1) that follow from the name.
inline at::Tensor formula_values(std::string_view name, at::IntArrayRef shape) {
  constexpr std::int64_t kPeriod = 65521;
  constexpr std::int64_t kMask = 0xFFFFFFFF;
  std::int64_t seed = 0;
  for (const char letter : name) seed = ((seed * 131) + letter) & kMask;
  const std::int64_t count = c10::multiply_integers(shape);
  at::Tensor x = at::arange(std::min(count, kPeriod), at::kLong) + seed;
  for (int round = 0; round < 3; ++round) {
    x = ((x ^ at::bitwise_right_shift(x, 16)) * 0x45D9F3B) & kMask;
  }
  const at::Tensor period = at::bitwise_right_shift(x, 8).to(at::kFloat) / (1 << 23) - 1;
  return period.repeat({(count + kPeriod - 1) / kPeriod}).narrow(0, 0, count).view(shape);
}

/// A plausible value for the tensor of this name in a `state_dict`.
inline at::Tensor formula_weight(std::string_view name, at::IntArrayRef shape) {
  if (name.ends_with("num_batches_tracked")) return at::zeros(shape);
  const at::Tensor values = formula_values(name, shape);
  if (shape.size() > 1) {
    return values * std::sqrt(3 / static_cast<double>(c10::multiply_integers(shape.slice(1))));
  }
  const bool is_factor = name.ends_with("weight") || name.ends_with("running_var");
  return is_factor ? values * 0.25 + 1 : values * 0.25;
}

/// The norm, then three projections of about its size. float64 [4].
inline at::Tensor digest(const at::Tensor& tensor) {
  constexpr std::int64_t kFold = 4093;
  const at::Tensor flat = tensor.detach().flatten();
  const at::Tensor rows =
      at::constant_pad_nd(flat, {0, (kFold - (flat.numel() % kFold)) % kFold}).view({-1, kFold});
  static const at::Tensor probes = formula_values("digest", {3, kFold}).to(at::kDouble);
  return at::cat(
      {rows.norm(2, 1).to(at::kDouble).norm().view({1}), probes.mv(rows.sum(0).to(at::kDouble))});
}

/// Whether `tensor` has that digest, within `tolerance` of its norm, plus `floor`.
inline ::testing::AssertionResult has_digest(const at::Tensor& tensor, const at::Tensor& expected,
                                             double tolerance, double floor = 0) {
  const auto norm = expected[0].item<double>();
  const auto error = (digest(tensor) - expected).abs().max().item<double>();
  if (error <= (tolerance * norm) + floor) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "the digest is off by " << error << " of " << norm;
}

}  // namespace sinew::test
