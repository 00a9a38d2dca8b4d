#include "doctor/twins.h"

#include <ATen/ATen.h>

#include <array>

#include "kernels/activation.h"
#include "kernels/attention.h"
#include "kernels/convolution.h"
#include "kernels/group_norm.h"
#include "kernels/matmul.h"
#include "kernels/norm.h"
#include "kernels/optimizer.h"
#include "kernels/rope.h"
#include "train/optimizer.h"

namespace sinew::doctor {
namespace {

namespace plain = kernels::plain;

constexpr std::int64_t kRows = 24;
constexpr std::int64_t kWidth = 64;
constexpr double kNormEps = 1e-6;

at::Tensor try_linear(const FloatOperands& operands, Precision precision, bool is_plain) {
  const at::Tensor x = operands({kRows, kWidth});
  const at::Tensor weight = operands({48, kWidth});
  return (is_plain ? plain::linear : kernels::linear)(x, weight, operands({48}), precision);
}

/// As inference multiplies on the CPU, where weights are packed.
at::Tensor try_packed_linear(const FloatOperands& operands, Precision precision, bool is_plain) {
  const at::Tensor x = operands({kRows, kWidth});
  const at::Tensor weight = operands({48, kWidth});
  if (is_plain || x.requires_grad() || !kernels::PackedMatrix::supports(weight)) {
    return plain::linear(x, weight, {}, precision);
  }
  return kernels::PackedMatrix(weight, precision).multiply(x, {});
}

at::Tensor try_layer_norm(const FloatOperands& operands, Precision /*precision*/, bool is_plain) {
  const at::Tensor x = operands({kRows, kWidth});
  const at::Tensor gain = operands({kWidth});
  return (is_plain ? plain::layer_norm : kernels::layer_norm)(x, gain, operands({kWidth}),
                                                              kNormEps);
}

at::Tensor try_rms_norm(const FloatOperands& operands, Precision /*precision*/, bool is_plain) {
  const at::Tensor x = operands({kRows, kWidth});
  return (is_plain ? plain::rms_norm : kernels::rms_norm)(x, operands({kWidth}), kNormEps);
}

at::Tensor try_group_norm(const FloatOperands& operands, Precision /*precision*/, bool is_plain) {
  const at::Tensor x = operands({2, 8, kWidth});
  const kernels::GroupNorm norm{4, operands({kWidth}), operands({kWidth})};
  return (is_plain ? plain::group_norm_mish : kernels::group_norm_mish)(x, norm, {});
}

at::Tensor try_activations(const FloatOperands& operands, Precision /*precision*/, bool is_plain) {
  const at::Tensor x = operands({kRows, kWidth}) * 3;
  return is_plain ? plain::gated_gelu_tanh(x) + plain::gated_silu(x)
                  : kernels::gated_gelu_tanh(x) + kernels::gated_silu(x);
}

at::Tensor try_rope(const FloatOperands& operands, Precision /*precision*/, bool is_plain) {
  const kernels::RopeTable table =
      kernels::make_rope_table(at::arange(kRows).to(operands.device()), kWidth, 10'000);
  return (is_plain ? plain::apply_rope : kernels::apply_rope)(operands({kRows, 2, kWidth}), table);
}

/// Two sequences of different lengths, and two query heads for each key head.
at::Tensor try_attention(const FloatOperands& operands, Precision precision, bool is_plain) {
  const at::ScalarType type = operands.device().is_cpu() ? at::kFloat : operand_type(precision);
  const auto heads = [&](std::int64_t count) { return operands({kRows, count, kWidth}).to(type); };
  const at::Tensor queries = heads(4) * 4;
  const kernels::KeyValues own{heads(2), heads(2), {.starts = {0, 10, kRows}}};
  return is_plain ? plain::attention(queries, own) + plain::causal_attention(queries, own)
                  : kernels::attention(queries, own) + kernels::causal_attention(queries, own);
}

at::Tensor try_convolution(const FloatOperands& operands, Precision precision, bool is_plain) {
  const at::Tensor pictures = operands({2, 12, 12, 16});
  const kernels::Filter filter{
      .weight = operands({16, 16, 3, 3}), .stepping = {.padding = 1}, .precision = precision};
  return (is_plain ? plain::convolution : kernels::convolution)(pictures, filter, {});
}

/// `start` after a step along each of `gradients`, as training takes it.
at::Tensor descend(const at::Tensor& start, at::TensorList gradients,
                   const OptimizerOptions& options) {
  ParameterSet parameters;
  parameters.place({.device = start.device()});
  const Parameter& weight = parameters.declare("weight", start.sizes().vec(), constant(0));
  parameters.load([&](const Parameter&, const at::Tensor& value) { value.copy_(start); },
                  WeightUse::kTraining);
  Optimizer optimizer(parameters, options);
  for (const at::Tensor& gradient : gradients) {
    weight.value.mutable_grad() = gradient;
    const at::Tensor norm = optimizer.queue_gradient_norm();
    optimizer.queue_update(options.lr,
                           {.scale = at::ones_like(norm), .norm = norm, .skip = ~norm.isfinite()});
  }
  return weight.value;
}

at::Tensor descend_plainly(const at::Tensor& start, at::TensorList gradients,
                           const OptimizerOptions& options) {
  at::Tensor weight = start.clone();
  const at::Tensor mean = at::zeros_like(start);
  const at::Tensor mean_square = at::zeros_like(start);
  std::int64_t step = 0;
  for (const at::Tensor& gradient : gradients) {
    plain::adamw_update(weight, gradient, mean, mean_square,
                        {.lr = options.lr,
                         .beta1 = options.betas[0],
                         .beta2 = options.betas[1],
                         .eps = options.eps,
                         .weight_decay = options.weight_decay,
                         .grad_scale = options.grad_clip_norm / gradient.norm().item<double>(),
                         .step = ++step});
  }
  return weight;
}

}  // namespace

std::span<const TwinnedOperator> twinned_operators() {
  static constexpr auto kOperators = std::to_array<TwinnedOperator>({
      {"linear", true, try_linear},
      {"packed linear", true, try_packed_linear},
      {"layer norm", false, try_layer_norm},
      {"RMS norm", false, try_rms_norm},
      {"group norm", false, try_group_norm},
      {"gated activations", false, try_activations},
      {"rotary embedding", false, try_rope},
      {"attention", true, try_attention},
      {"convolution", true, try_convolution},
  });
  return kOperators;
}

ProbeResult probe_twinned(const TwinnedOperator& twinned, const Placement& placement, Pass pass) {
  // The type sets the tolerance, and int8 is about as coarse as bf16.
  const at::ScalarType type =
      is_quantized(placement.precision) ? at::kBFloat16 : operand_type(placement.precision);
  return probe(placement.device, type, pass, [&](Operands& operands) {
    const bool is_plain = operands.is_reference();
    return twinned.compute({&operands}, is_plain ? Precision::kFp32 : placement.precision,
                           is_plain);
  });
}

ProbeResult probe_optimizer(c10::Device device) {
  return probe(device, at::kFloat, Pass::kForward, [](Operands& operands) {
    const at::Tensor start = operands({kRows, kWidth});
    const at::Tensor first = operands({kRows, kWidth});
    const std::array gradients{first, operands({kRows, kWidth}) * 3};
    const OptimizerOptions options{.lr = 0.1, .weight_decay = 0.5, .grad_clip_norm = 1};
    return (operands.is_reference() ? descend_plainly : descend)(start, gradients, options) - start;
  });
}

}  // namespace sinew::doctor
