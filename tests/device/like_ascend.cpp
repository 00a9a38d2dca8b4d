#include "device/like_ascend.h"

#include <ATen/ATen.h>

#include <atomic>

#include "device/probes.h"
#include "device/simulated_memory.h"

namespace sinew::test {
namespace {

using Fault = LikeAscend::Fault;
using torch::jit::Stack;

constexpr const char* kAttentionSchema =
    "npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num, str input_layout, "
    "Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, float scale=1., "
    "float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647, "
    "int inner_precise=0, int[]? prefix=None, int sparse_mode=0) "
    "-> (Tensor, Tensor, Tensor, Tensor, int, int, int)";
constexpr const char* kGroupedSchema =
    "npu_grouped_matmul.List(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, "
    "int[]? group_list=None, int? split_item=0, int? group_type=None) -> Tensor[]";

Fault current_fault = Fault::kNone;
std::atomic<std::int64_t> call_count = 0;

void note_call() {
  ++call_count;
  TORCH_CHECK(current_fault != Fault::kRaises, "call aclnn failed, error code is 161002");
}

void fusion_attention(const c10::OperatorHandle& /*op*/, Stack* stack) {
  note_call();
  const Stack given = std::exchange(*stack, {});
  const at::Tensor& queries = given[0].toTensor();
  const std::int64_t heads = given[3].toInt();
  TORCH_CHECK(given[4].toStringRef() == "BSND" && queries.size(2) == heads &&
              at::isReducedFloatingType(queries.scalar_type()));
  const auto by_head = [&](const c10::IValue& argument) {
    const at::Tensor& x = argument.toTensor();
    TORCH_CHECK(x.dtype() == queries.dtype());
    return x.unsqueeze(3)
        .expand({-1, -1, -1, heads / x.size(2), -1})
        .flatten(2, 3)
        .transpose(1, 2)
        .to(at::kFloat);
  };
  at::Tensor scores = by_head(given[0]).matmul(by_head(given[1]).mT()) * given[8].toDouble();
  if (!given[7].isNone() && current_fault != Fault::kWrongNumbers) {
    const at::Tensor& hidden = given[7].toTensor();
    TORCH_CHECK(hidden.scalar_type() == at::kBool &&
                hidden.sizes() == scores.narrow(1, 0, 1).sizes());
    scores = scores.masked_fill(hidden, -1e30);
  }
  if (current_fault == Fault::kWrongGradients) scores = (2 * scores) - scores.detach();
  const at::Tensor mixed = scores.softmax(-1).matmul(by_head(given[2]));
  torch::jit::push(*stack, mixed.transpose(1, 2).type_as(queries), at::Tensor(), at::Tensor(),
                   at::Tensor(), 0, 0, 0);
}

void grouped_matmul(const c10::OperatorHandle& /*op*/, Stack* stack) {
  note_call();
  const Stack given = std::exchange(*stack, {});
  const std::vector<at::Tensor> right = given[1].toTensorVector();
  std::vector<at::Tensor> products = given[0].toTensorVector();
  TORCH_CHECK(products.size() == right.size() && right.size() <= 128 && given[4].toInt() == 0 &&
              given[5].toInt() == -1);
  for (std::size_t i = 0; i < right.size(); ++i) {
    products[i] = products[i].mm(right[i]) * (current_fault == Fault::kWrongNumbers ? 1.02 : 1);
  }
  stack->emplace_back(products);
}

void heedless_adamw(const c10::OperatorHandle& op, Stack* stack) {
  for (c10::IValue& argument : *stack) {
    if (argument.isTensor()) argument = c10::IValue();
    if (!argument.isTensorList()) continue;
    std::vector<at::Tensor> tensors = argument.toTensorVector();
    for (at::Tensor& tensor : tensors) tensor = simulated::host_alias(tensor);
    argument = tensors;
  }
  op.callBoxed(stack);
}

}  // namespace

LikeAscend::LikeAscend(Fault fault)
    : launcher_(kernels::cuda::launcher_of(simulated::kDevice)),
      own_(torch::Library::DEF, "npu", std::nullopt, __FILE__, __LINE__),
      aten_(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__) {
  using torch::CppFunction;
  own_.def(kAttentionSchema, CppFunction::makeFromBoxedFunction<fusion_attention>());
  own_.def(kGroupedSchema, CppFunction::makeFromBoxedFunction<grouped_matmul>());
  aten_.impl("_fused_adamw_", CppFunction::makeFromBoxedFunction<heedless_adamw>());
  kernels::cuda::set_launcher(c10::kPrivateUse1, nullptr);
  current_fault = fault;
  call_count = 0;
  forget_probes();
}

LikeAscend::~LikeAscend() {
  kernels::cuda::set_launcher(c10::kPrivateUse1, launcher_);
  forget_probes();
}

std::int64_t LikeAscend::calls() { return call_count; }

}  // namespace sinew::test
