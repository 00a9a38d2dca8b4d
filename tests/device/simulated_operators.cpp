// ATen's operators on the simulated card: the CPU's, under the rules that CUDA's impose.

#include <ATen/ATen.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "device/simulated_memory.h"

namespace sinew::test::simulated {
namespace {

using torch::jit::Stack;
/// Replaces arguments on the CPU by results.
using HostOperator = std::function<void(Stack&)>;

c10::IValue argument_on_host(const c10::IValue& argument, const std::string& name) {
  if (argument.isDevice()) return c10::Device(c10::kCPU);
  if (argument.isList()) {
    c10::impl::GenericList list = argument.toList().copy();
    for (std::size_t i = 0; i < list.size(); ++i) list.set(i, argument_on_host(list.get(i), name));
    return list;
  }
  if (!argument.isTensor() || !argument.toTensor().defined()) return argument;
  const at::Tensor& tensor = argument.toTensor();
  TORCH_CHECK(!tensor.is_cpu() || tensor.dim() == 0, name, " mixes the card with a CPU tensor ",
              tensor.sizes());
  return host_alias(tensor);
}

bool waits_for_values(const c10::OperatorHandle& op, const Stack& arguments) {
  if (op.schema().name().starts_with("aten::index") && arguments[1].isList()) {
    return std::ranges::any_of(arguments[1].toListRef(), [](const c10::IValue& index) {
      return index.isTensor() && index.toTensor().defined() &&
             index.toTensor().scalar_type() == at::kBool;
    });
  }
  return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output);
}

/// The argument that a result stands for, as in operators that work in place.
const c10::IValue* aliased_argument(const c10::FunctionSchema& schema, std::size_t result,
                                    const Stack& arguments) {
  const c10::AliasInfo* alias = schema.returns()[result].alias_info();
  if (alias == nullptr) return nullptr;
  TORCH_CHECK(alias->isWrite(), "the simulated card lacks the view ", schema.name());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::AliasInfo* other = schema.arguments()[i].alias_info();
    if (other != nullptr && *other == *alias) return &arguments[i];
  }
  return nullptr;
}

void run_operator(const c10::OperatorHandle& op, Stack* stack, const HostOperator& compute) {
  const c10::FunctionSchema& schema = op.schema();
  const Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  Stack on_host;
  for (const c10::IValue& argument : arguments) {
    on_host.push_back(argument_on_host(argument, schema.name()));
  }
  if (waits_for_values(op, on_host)) note_wait(schema.name());
  Stack results = on_host;
  compute(results);

  // Results that were made in the host's memory, by their position.
  std::vector<std::pair<std::size_t, at::Tensor>> moved;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i].isTensor() || !results[i].toTensor().defined()) {
      TORCH_CHECK(!results[i].isList(), "the simulated card lacks ", schema.name());
      stack->push_back(results[i]);
      continue;
    }
    const at::Tensor& result = results[i].toTensor();
    const c10::IValue* given = aliased_argument(schema, i, arguments);
    const at::Tensor place = given != nullptr ? given->toTensor() : at::empty_like(result, kDevice);
    if (given == nullptr || place.numel() == 0) {
      moved.emplace_back(i, host_alias(place.resize_(result.sizes())).copy_(result));
    }
    stack->emplace_back(place);
  }
  keep_for_replay([compute, on_host, moved] {
    Stack again = on_host;
    compute(again);
    for (const auto& [position, place] : moved) place.copy_(again[position].toTensor());
  });
}

void as_on_cpu(const c10::OperatorHandle& op, Stack* stack) {
  run_operator(op, stack, [op](Stack& arguments) { op.callBoxed(arguments); });
}

/// CUDA's products and norms take operands of one type, and add in float32. The CPU's norms allow
/// more, and its 16-bit products are very slow.
void with_one_type(const c10::OperatorHandle& op, Stack* stack) {
  run_operator(op, stack, [op](Stack& values) {
    const at::ScalarType type = values[0].toTensor().scalar_type();
    const auto convert = [&](at::ScalarType from, at::ScalarType to) {
      for (c10::IValue& value : values) {
        if (!value.isTensor() || !value.toTensor().defined()) continue;
        TORCH_CHECK(value.toTensor().scalar_type() == from, op.schema().name(), " mixes types");
        value = value.toTensor().to(to);
      }
    };
    const at::ScalarType wide = at::promote_types(type, at::kFloat);
    convert(type, wide);
    op.callBoxed(values);
    convert(wide, type);
  });
}

void product_in_float32(const c10::OperatorHandle& op, Stack* stack) {
  run_operator(op, stack, [](Stack& arguments) {
    const at::Tensor left = arguments[0].toTensor();
    const at::Tensor right = arguments[1].toTensor();
    TORCH_CHECK(left.dtype() == right.dtype() && arguments[2].toScalarType() == at::kFloat);
    arguments = {at::bmm(left.to(at::kFloat), right.to(at::kFloat))};
  });
}

/// Flash attention on packed sequences, and what its kernels demand.
class Flash {
 public:
  /// `tensors` are the queries, keys and values; `layout` is both offsets, both greatest lengths,
  /// the dropout and whether it is causal.
  Flash(at::ArrayRef<c10::IValue> tensors, at::ArrayRef<c10::IValue> layout)
      : type_(tensors[0].toTensor().scalar_type()),
        key_heads_(tensors[1].toTensor().size(1)),
        group_(tensors[0].toTensor().size(1) / key_heads_),
        q_(checked(tensors[0])),
        k_(checked(tensors[1]).repeat_interleave(group_, 0)),
        v_(checked(tensors[2]).repeat_interleave(group_, 0)),
        scale_(1 / std::sqrt(static_cast<double>(q_.size(2)))) {
    const at::Tensor rows = layout[0].toTensor();
    const at::Tensor keys = layout[1].toTensor();
    for (const at::Tensor& starts : {rows, keys}) {
      TORCH_CHECK(starts.scalar_type() == at::kInt && starts.is_contiguous());
    }
    TORCH_CHECK(layout[2].toInt() == rows.diff().max().item<int>() &&
                layout[3].toInt() == keys.diff().max().item<int>());
    const at::Tensor visible = at::zeros({q_.size(1), k_.size(1)}, at::kBool);
    for (std::int64_t i = 0; i + 1 < rows.size(0); ++i) {
      const at::Tensor block = visible.slice(0, rows[i].item<int>(), rows[i + 1].item<int>())
                                   .slice(1, keys[i].item<int>(), keys[i + 1].item<int>());
      block.fill_(true);
      if (layout[5].toBool()) block.tril_(block.size(1) - block.size(0));
    }
    weights_ = (q_.bmm(k_.mT()) * scale_)
                   .masked_fill(~visible, -std::numeric_limits<float>::infinity())
                   .softmax(-1)
                   .nan_to_num();
  }

  [[nodiscard]] at::Tensor result() const { return packed(weights_.bmm(v_)); }

  [[nodiscard]] Stack gradients(const at::Tensor& grad) const {
    const at::Tensor incoming = checked(grad.contiguous());
    const at::Tensor of_weights = incoming.bmm(v_.mT());
    const at::Tensor of_scores =
        scale_ * weights_ * (of_weights - (of_weights * weights_).sum(-1, /*keepdim=*/true));
    const auto by_key_head = [&](const at::Tensor& gradient) {
      return packed(gradient.unflatten(0, {key_heads_, group_}).sum(1));
    };
    return {packed(of_scores.bmm(k_)), by_key_head(of_scores.mT().bmm(q_)),
            by_key_head(weights_.mT().bmm(incoming))};
  }

 private:
  /// [T, H, D] to float32 [H, T, D].
  [[nodiscard]] at::Tensor checked(const c10::IValue& argument) const {
    const at::Tensor& x = argument.toTensor();
    TORCH_CHECK(at::isReducedFloatingType(type_) && x.scalar_type() == type_ && x.dim() == 3);
    TORCH_CHECK(x.size(2) % 8 == 0 && x.size(2) <= 256 && x.stride(2) == 1 && x.stride(0) % 8 == 0);
    TORCH_CHECK(reinterpret_cast<std::uintptr_t>(x.const_data_ptr()) % 16 == 0);
    return x.transpose(0, 1).to(at::kFloat);
  }

  [[nodiscard]] at::Tensor packed(const at::Tensor& by_head) const {
    return by_head.transpose(0, 1).to(type_).contiguous();
  }

  at::ScalarType type_;
  std::int64_t key_heads_;
  std::int64_t group_;
  at::Tensor q_;
  at::Tensor k_;
  at::Tensor v_;
  double scale_;
  at::Tensor weights_;
};

void flash_forward(const c10::OperatorHandle& op, Stack* stack) {
  run_operator(op, stack, [](Stack& arguments) {
    const at::ArrayRef<c10::IValue> all(arguments);
    const at::Tensor unused = at::zeros(1);
    arguments = {Flash(all.slice(0, 3), all.slice(3, 6)).result(), unused, unused, unused, unused};
  });
}

void flash_backward(const c10::OperatorHandle& op, Stack* stack) {
  run_operator(op, stack, [](Stack& arguments) {
    const at::ArrayRef<c10::IValue> all(arguments);
    arguments = Flash(all.slice(1, 3), all.slice(6, 6)).gradients(all[0].toTensor());
  });
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<as_on_cpu>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  using torch::CppFunction;
  for (const char* name : {"convolution", "convolution_backward", "mm", "addmm", "bmm",
                           "native_layer_norm", "native_group_norm"}) {
    library.impl(name, CppFunction::makeFromBoxedFunction<with_one_type>());
  }
  library.impl("bmm.dtype", CppFunction::makeFromBoxedFunction<product_in_float32>());
  library.impl("_flash_attention_forward", CppFunction::makeFromBoxedFunction<flash_forward>());
  library.impl("_flash_attention_backward", CppFunction::makeFromBoxedFunction<flash_backward>());
}

}  // namespace
}  // namespace sinew::test::simulated
