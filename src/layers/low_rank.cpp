#include "layers/low_rank.h"

#include <ATen/ATen.h>

#include <cmath>

#include "kernels/matmul.h"

namespace sinew {
namespace {

at::Tensor normal_matrix(std::int64_t rows, std::int64_t columns, Random& random) {
  at::Tensor matrix = at::empty({rows, columns}, at::kFloat);
  random.fill_normal(std::span(matrix.data_ptr<float>(), matrix.numel()));
  return matrix;
}

/// Random mixtures of every other row of one rotation: [count, rank]. Those of the even rows are
/// orthogonal to those of the odd ones, whichever rotation it is, so that needs no seed.
at::Tensor mixed_directions(std::int64_t count, std::int64_t rank, std::int64_t parity,
                            Random& random) {
  constexpr double kDeviation = 0.1;
  Random fixed(0, "low-rank rotation");
  const at::Tensor rotation = std::get<0>(at::linalg_qr(normal_matrix(rank, rank, fixed)));
  return normal_matrix(count, rank / 2, random).mm(rotation.slice(0, parity, rank, 2)) * kDeviation;
}

Initializer down_start(LowRankStart start, std::int64_t rank, std::int64_t inputs) {
  // As `nn.Linear` starts: uniform within 1 / sqrt(inputs).
  if (start == LowRankStart::kUsual) return spread(1 / std::sqrt(3 * static_cast<double>(inputs)));
  return [=](const at::Tensor& down, Random& random) {
    down.view({rank, inputs})
        .copy_(start == LowRankStart::kGaussian ? normal_matrix(rank, inputs, random) / rank
                                                : mixed_directions(inputs, rank, 0, random).t());
  };
}

Initializer up_start(LowRankStart start, std::int64_t rank) {
  if (start != LowRankStart::kOrthogonal) return constant(0);
  return [rank](const at::Tensor& up, Random& random) {
    up.view({-1, rank}).copy_(mixed_directions(up.size(0), rank, 1, random));
  };
}

}  // namespace

std::string module_of(const Parameter& weight) {
  return weight.name.substr(0, weight.name.rfind('.'));
}

std::array<Parameter*, 2> add_low_rank(ParameterSet& parameters, Parameter& weight,
                                       std::int64_t rank, double scale, LowRankStart start) {
  TORCH_INTERNAL_ASSERT(weight.adaptable != Adaptable::kNo && weight.update.down == nullptr);
  const auto declare = [&](const char* name, Shape shape, Initializer initializer) {
    Parameter& factor =
        parameters.declare(module_of(weight) + name, std::move(shape), std::move(initializer));
    factor.presence = weight.presence == Presence::kRead ? Presence::kRead : Presence::kUnread;
    factor.trainable = factor.gets_gradient = weight.gets_gradient;
    factor.group = weight.group;
    factor.lr_scale = weight.lr_scale;
    factor.is_new = true;
    return &factor;
  };
  Shape down = weight.shape;
  down[0] = rank;
  Shape up(weight.shape.size(), 1);
  up[0] = weight.shape[0];
  up[1] = rank;
  const std::array factors{
      declare(".lora_A.weight", down, down_start(start, rank, weight.size() / up[0])),
      declare(".lora_B.weight", up, up_start(start, rank))};
  weight.update = {.down = factors[0], .up = factors[1], .scale = scale};
  return factors;
}

kernels::LowRank low_rank_of(const Parameter& weight, std::int64_t first) {
  const auto& [down, up, scale] = weight.update;
  return {
      .down = down->value.flatten(1), .up = up->value.flatten(1), .first = first, .scale = scale};
}

at::Tensor adapted_linear(const ParameterSet& parameters, const at::Tensor& x,
                          const at::Tensor& weight, const at::Tensor& bias,
                          std::span<const kernels::LowRank> updates, Precision precision) {
  if (parameters.is_constant() || weight.requires_grad() || bias.requires_grad()) {
    return kernels::plain::add_low_ranks(kernels::linear(x, weight, bias, precision), x, updates);
  }
  return kernels::frozen_linear(x, weight, bias, updates, precision);
}

}  // namespace sinew
