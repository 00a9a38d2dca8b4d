#include "kernels/ascend.h"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <cmath>
#include <string>
#include <unordered_map>

#include "base/speedups.h"
#include "device/probes.h"

namespace sinew::kernels::ascend {
namespace {

using Keywords = std::unordered_map<std::string, c10::IValue>;

std::optional<c10::OperatorHandle> attention_operator() {
  return c10::Dispatcher::singleton().findSchema({"npu::npu_fusion_attention", ""});
}

/// Only this overload takes several float32 matrices.
std::optional<c10::OperatorHandle> grouped_operator() {
  return c10::Dispatcher::singleton().findSchema({"npu::npu_grouped_matmul", "List"});
}

/// Gives the first result. Releases differ in their lists of arguments, so all but the tensors are
/// named, and the rest keep their defaults.
c10::IValue call_operator(const std::optional<c10::OperatorHandle>& op, torch::jit::Stack stack,
                          const Keywords& keywords) {
  TORCH_CHECK(op.has_value(), "libtorch_npu has not registered the operator");
  op->schema().checkAndNormalizeInputs(stack, keywords);
  op->callBoxed(stack);
  return stack.front();
}

/// Two shapes, one with a transposed operand, as Muon has them.
at::Tensor probed_products(Operands& operands) {
  const at::Tensor wide = operands({16, 48});
  const at::Tensor square = operands({32, 32});
  const at::Tensor other = operands({32, 40});
  const std::vector<at::Tensor> products =
      operands.is_reference() ? std::vector{wide.mm(wide.t()), square.mm(other)}
                              : grouped_products({wide, square}, {wide.t(), other});
  return at::cat({products.at(0).flatten(), products.at(1).flatten()});
}

}  // namespace

bool has_attention(c10::Device device) { return device.is_privateuseone() && attention_operator(); }

bool has_grouped_products(c10::Device device) {
  return device.is_privateuseone() && grouped_operator();
}

at::Tensor attention(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                     const at::Tensor& visible) {
  Keywords keywords{{"head_num", queries.size(2)},
                    {"input_layout", "BSND"},
                    {"scale", 1 / std::sqrt(static_cast<double>(queries.size(3)))}};
  if (visible.defined()) {
    // The kernel's mask marks what is hidden, and has a row for every query.
    keywords["atten_mask"] = (~visible).expand({-1, queries.size(1), -1}).unsqueeze(1).contiguous();
  }
  return call_operator(attention_operator(),
                       {queries.contiguous(), keys.contiguous(), values.contiguous()}, keywords)
      .toTensor();
}

std::vector<at::Tensor> grouped_products(at::TensorList left, at::TensorList right) {
  constexpr std::int64_t kSeparateResults = 0;
  constexpr std::int64_t kUnsplitOperands = -1;
  return call_operator(grouped_operator(), {left, right},
                       {{"split_item", kSeparateResults}, {"group_type", kUnsplitOperands}})
      .toTensorVector();
}

bool takes_grouped_products(c10::Device device) {
  if (!enabled(Speedup::kNpuGroupedMatmul) || !has_grouped_products(device)) return false;
  static RememberedProbes probes("Ascend's grouped matrix product");
  const bool has_matched = probes.passes(device, at::kFloat, Pass::kForward, [&] {
    return probe(device, at::kFloat, Pass::kForward, probed_products);
  });
  return applies(Speedup::kNpuGroupedMatmul, has_matched, "its probe did not match plain products");
}

}  // namespace sinew::kernels::ascend
