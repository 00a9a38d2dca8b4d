#include "layers/linear.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/speedups.h"
#include "kernels/matmul.h"
#include "layers/low_rank.h"

namespace sinew {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// `at::cat` for parts that already lie one after another in `whole`, so that nothing is copied.
struct JoinInPlace : torch::autograd::Function<JoinInPlace> {
  static at::Tensor forward(AutogradContext* context, at::TensorList parts,
                            const JoinedParameters* joined) {
    std::vector<std::int64_t> rows;
    for (const at::Tensor& part : parts) rows.push_back(part.size(0));
    context->saved_data["rows"] = rows;
    return joined->value.detach();
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    variable_list parts = gradients[0].split_with_sizes(context->saved_data["rows"].toIntVector());
    parts.emplace_back();
    return parts;
  }
};

at::Tensor differentiable_value(const JoinedParameters& joined) {
  if (joined.parts.size() == 1) return joined.parts.front()->value;
  if (!at::GradMode::is_enabled()) return joined.value;
  std::vector<at::Tensor> parts;
  parts.reserve(joined.parts.size());
  for (const Parameter* part : joined.parts) parts.push_back(part->value);
  return JoinInPlace::apply(at::TensorList(parts), &joined);
}

/// A product's weight or bias. While others train, a frozen one is rounded once and not every step.
class Operand {
 public:
  Operand() = default;
  explicit Operand(const JoinedParameters& joined) : joined_(&joined) {}

  /// Undefined if there is none. One that trains stays float32, as its gradient must.
  [[nodiscard]] at::Tensor value(at::ScalarType type) const {
    if (joined_ == nullptr) return {};
    const at::Tensor& whole = joined_->value;
    if (std::ranges::any_of(joined_->parts,
                            [](const Parameter* part) { return part->value.requires_grad(); })) {
      rounded_.reset();
      return differentiable_value(*joined_);
    }
    // One that is held in 16 bits is widened within the product.
    if (whole.scalar_type() == type || whole.element_size() == 2) return whole;
    if (!rounded_.defined() || rounded_version_ != whole._version()) {
      const c10::InferenceMode lasting(/*enabled=*/false);
      rounded_ = whole.to(type);
      rounded_version_ = whole._version();
    }
    return rounded_;
  }

 private:
  const JoinedParameters* joined_ = nullptr;
  mutable at::Tensor rounded_;
  mutable std::int64_t rounded_version_ = 0;
};

}  // namespace

/// One matrix product, which computes one or several of the layer's outputs.
class Linear::Product {
 public:
  void add(std::size_t output, Parameter& weight, Parameter* bias) {
    outputs_.push_back(output);
    sizes_.push_back(weight.shape[0]);
    weights_.push_back(&weight);
    if (bias != nullptr) biases_.push_back(bias);
  }

  void join_in(ParameterSet& set, bool is_sensitive) {
    set_ = &set;
    is_sensitive_ = is_sensitive;
    const WeightRole role = is_sensitive ? WeightRole::kPlain : WeightRole::kProduct;
    JoinedParameters& weight = set.join(weights_);
    joined_weight_ = &weight;
    weight_ = Operand(weight);
    weight.is_lendable = true;
    weight.role = role;
    weight.takes_stored_type = true;
    weight.take = [this](const at::Tensor& value) {
      const at::Tensor matrix = value.flatten(1);
      if (applies(Speedup::kPackWeights,
                  set_->placement().device.is_cpu() && kernels::PackedMatrix::supports(matrix),
                  "only tuned products on the CPU take packed matrices")) {
        packed_.emplace(matrix, precision());
      }
      return packed_.has_value();
    };
    if (biases_.empty()) return;
    JoinedParameters& bias = set.join(biases_);
    bias_ = Operand(bias);
    bias.role = role;
  }

  [[nodiscard]] at::Tensor apply(const at::Tensor& x) const {
    const at::ScalarType type = operand_type(precision());
    const at::Tensor bias = bias_.value(x.is_cpu() ? at::kFloat : type);
    const std::vector<kernels::LowRank> updates = low_ranks();
    if (packed_) return kernels::plain::add_low_ranks(packed_->multiply(x, bias), x, updates);
    const auto multiply = [&](const at::Tensor& weight) {
      return adapted_linear(*set_, x, weight.flatten(1), bias, updates, precision());
    };
    Peers* lender = joined_weight_->lender;
    return lender != nullptr ? lender->lend(*joined_weight_, multiply)
                             : multiply(weight_.value(type));
  }

  void apply_into(const at::Tensor& x, std::vector<at::Tensor>& results) const {
    const at::Tensor y = apply(x);
    const std::vector<at::Tensor> columns =
        sizes_.size() == 1 ? std::vector{y} : y.split_with_sizes(sizes_, 1);
    for (std::size_t i = 0; i < columns.size(); ++i) results[outputs_[i]] = columns[i];
  }

 private:
  [[nodiscard]] std::vector<kernels::LowRank> low_ranks() const {
    std::vector<kernels::LowRank> updates;
    std::int64_t first = 0;
    for (const Parameter* weight : weights_) {
      if (weight->update.down != nullptr) updates.push_back(low_rank_of(*weight, first));
      first += weight->shape[0];
    }
    return updates;
  }

  [[nodiscard]] Precision precision() const {
    return is_sensitive_ ? Precision::kFp32 : set_->placement().precision;
  }

  const ParameterSet* set_ = nullptr;
  bool is_sensitive_ = false;
  std::vector<std::size_t> outputs_;
  std::vector<std::int64_t> sizes_;
  std::vector<Parameter*> weights_;
  std::vector<Parameter*> biases_;
  const JoinedParameters* joined_weight_ = nullptr;
  Operand weight_;
  Operand bias_;
  std::optional<kernels::PackedMatrix> packed_;
};

Linear::Linear(const std::vector<Output>& outputs, const Shape& inputs,
               const LinearOptions& options)
    : output_count_(outputs.size()) {
  const Initializer weight_initializer =
      options.weight_initializer
          ? options.weight_initializer
          : spread(1 / std::sqrt(static_cast<double>(c10::multiply_integers(inputs))));
  const Initializer bias_initializer =
      options.bias_initializer ? options.bias_initializer : constant(0);

  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto& [scope, size] = outputs[i];
    Shape shape = inputs;
    shape.insert(shape.begin(), size);
    Parameter& weight = scope.declare("weight", shape, weight_initializer);
    weight.hidden = options.hidden;
    weight.adaptable = inputs.size() == 1 ? Adaptable::kLinear : Adaptable::kConvolution;
    Parameter* bias = options.bias ? &scope.declare("bias", {size}, bias_initializer) : nullptr;
    if (weight.presence != Presence::kRead) continue;
    if (products_.empty() || !applies(Speedup::kFuseProjections)) {
      products_.push_back(std::make_shared<Product>());
    }
    products_.back()->add(i, weight, bias);
  }
  for (const auto& product : products_) {
    product->join_in(outputs.front().scope.set(), options.sensitive);
  }
}

at::Tensor Linear::operator()(const at::Tensor& x) const {
  TORCH_INTERNAL_ASSERT(is_one_product());
  return products_.front()->apply(x);
}

std::vector<at::Tensor> Linear::separately(const at::Tensor& x) const {
  std::vector<at::Tensor> results(output_count_);
  for (const auto& product : products_) product->apply_into(x, results);
  return results;
}

}  // namespace sinew
