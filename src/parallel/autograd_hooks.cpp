#include "parallel/autograd_hooks.h"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/custom_function.h>

#include <memory>
#include <set>
#include <utility>
#include <vector>

namespace sinew {
namespace {

using torch::autograd::variable_list;

class GradientCallback final : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit GradientCallback(std::function<void()> call) : call_(std::move(call)) {}
  void operator()(const at::Tensor& /*leaf*/) override { call_(); }

 private:
  std::function<void()> call_;
};

class BackwardCallback final : public torch::autograd::FunctionPreHook {
 public:
  explicit BackwardCallback(std::function<void()> call) : call_(std::move(call)) {}
  variable_list operator()(const variable_list& gradients) override {
    call_();
    return gradients;
  }

 private:
  std::function<void()> call_;
};

/// Autograd widens a 16-bit gradient to its handle's float32.
struct StandIn : torch::autograd::Function<StandIn> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, at::TensorList handles,
                            const at::Tensor* values) {
    std::vector<std::int64_t> rows;
    for (const at::Tensor& handle : handles) rows.push_back(handle.size(0));
    context->saved_data["rows"] = rows;
    return values->tensor_data();
  }

  static variable_list backward(torch::autograd::AutogradContext* context,
                                const variable_list& gradients) {
    const std::vector<std::int64_t> rows = context->saved_data["rows"].toIntVector();
    variable_list parts = rows.size() == 1 ? gradients : gradients[0].split_with_sizes(rows);
    parts.emplace_back();
    return parts;
  }
};

}  // namespace

void after_gradient(const at::Tensor& leaf, std::function<void()> on_gradient) {
  torch::autograd::impl::set_post_acc_grad_hooks(
      leaf, std::make_unique<GradientCallback>(std::move(on_gradient)));
}

bool is_in_a_graph(const at::Tensor& leaf) {
  return static_cast<bool>(torch::autograd::impl::try_get_grad_accumulator(leaf));
}

at::Tensor standing_in_for(const JoinedParameters& joined, const at::Tensor& values) {
  std::vector<at::Tensor> handles;
  handles.reserve(joined.parts.size());
  for (const Parameter* part : joined.parts) handles.push_back(part->value);
  return StandIn::apply(at::TensorList(handles), &values);
}

// A hook on the result alone would be lost if that is a view which is later changed in place.
at::Tensor with_prepared_backward(c10::function_ref<at::Tensor()> compute,
                                  const std::function<void()>& prepare) {
  const std::uint64_t first = at::sequence_number::peek();
  at::Tensor result = compute();
  if (!result.defined() || !result.requires_grad()) return result;
  std::vector<torch::autograd::Node*> open{result.grad_fn().get()};
  const std::uint64_t end = at::sequence_number::peek();
  std::set<const torch::autograd::Node*> seen;
  while (!open.empty()) {
    torch::autograd::Node* node = open.back();
    open.pop_back();
    if (node == nullptr || node->sequence_nr() < first || node->sequence_nr() >= end) continue;
    if (!seen.insert(node).second) continue;
    node->add_pre_hook(std::make_unique<BackwardCallback>(prepare));
    for (const auto& edge : node->next_edges()) open.push_back(edge.function.get());
  }
  return result;
}

}  // namespace sinew
