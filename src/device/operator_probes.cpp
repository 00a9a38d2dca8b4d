#include <ATen/ATen.h>

#include <array>

#include "device/probes.h"

// Operands are made in statements of their own, since the order of a call's arguments is open.
namespace sinew {
namespace {

at::Tensor linear(Operands& operands) {
  const at::Tensor x = operands({8, 32});
  const at::Tensor weight = operands({16, 32});
  return at::linear(x, weight, operands({16}));
}

at::Tensor batched_product(Operands& operands) {
  const at::Tensor left = operands({2, 8, 16});
  return left.bmm(operands({2, 16, 8}));
}

at::Tensor layer_norm(Operands& operands) {
  const at::Tensor x = operands({8, 32});
  const at::Tensor gain = operands({32});
  return at::layer_norm(x, {32}, gain, operands({32}));
}

at::Tensor group_norm(Operands& operands) {
  const at::Tensor x = operands({2, 8, 16});
  const at::Tensor gain = operands({8});
  return at::group_norm(x, 2, gain, operands({8}));
}

at::Tensor convolution(Operands& operands) {
  const at::Tensor x = operands({2, 4, 8, 8});
  return at::conv2d(x, operands({8, 4, 3, 3}), {}, /*stride=*/1, /*padding=*/at::IntArrayRef{1});
}

at::Tensor embedding(Operands& operands) {
  const at::Tensor ids = at::tensor({3, 0, 3, 7}, at::kLong).to(operands.device());
  return at::embedding(operands({8, 16}), ids);
}

at::Tensor concatenation(Operands& operands) {
  const at::Tensor first = operands({4, 8});
  return at::cat({first.t(), operands({8, 3})}, 1).slice(1, 1);
}

at::Tensor batch_norm(Operands& operands) {
  const at::Tensor x = operands({4, 8, 4, 4});
  const at::Tensor gain = operands({8});
  return at::batch_norm(x, gain, operands({8}), {}, {}, /*training=*/true, /*momentum=*/0,
                        /*eps=*/1e-5, /*cudnn_enabled=*/false);
}

at::Tensor selection(Operands& operands) {
  const at::Tensor rows = at::tensor({5, 1, 1}, at::kLong).to(operands.device());
  return operands({8, 16}).index_select(0, rows);
}

at::Tensor masking(Operands& operands) {
  const at::Tensor x = operands({8, 16});
  return at::where(x > 0, x, operands({8, 16})).masked_fill(x < -0.5, 0);
}

at::Tensor squared_error(Operands& operands) {
  const at::Tensor x = operands({8, 16});
  return (x - operands({8, 16})).square().mean(1);
}

at::Tensor cross_entropy(Operands& operands) {
  const at::Tensor wanted = at::tensor({3, 0, 15, 7}, at::kLong).to(operands.device());
  return at::cross_entropy_loss(operands({4, 16}), wanted, {}, at::Reduction::None);
}

}  // namespace

std::span<const OperatorProbe> operator_probes() {
  static const auto probes = std::to_array<OperatorProbe>({
      {"sum", [](Operands& operands) { return operands({8, 5}).sum(1); }},
      {"mul", [](Operands& operands) { return operands({8, 16}) * 0.75; }},
      {"cat", concatenation},
      {"linear", linear},
      {"bmm", batched_product},
      {"gelu", [](Operands& operands) { return at::gelu(operands({8, 16}), "tanh"); }},
      {"silu", [](Operands& operands) { return at::silu(operands({8, 16})); }},
      {"softmax", [](Operands& operands) { return operands({8, 16}).softmax(1); }},
      {"layer_norm", layer_norm},
      {"group_norm", group_norm},
      {"embedding", embedding},
      {"index_select", selection},
      {"where", masking},
      {"the squared error", squared_error},
      {"cross_entropy", cross_entropy},
      {"batch_norm", batch_norm},
      {"conv2d", convolution},
      {"max_pool2d", [](Operands& operands) { return at::max_pool2d(operands({1, 2, 4, 4}), 2); }},
  });
  return probes;
}

}  // namespace sinew
