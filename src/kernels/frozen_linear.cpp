#include "kernels/frozen_linear.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <vector>

#include "device/ranges.h"
#include "kernels/fast_path.h"
#include "kernels/matmul.h"
#include "kernels/onednn.h"
#include "kernels/product.h"
#include "kernels/work.h"

namespace sinew::kernels {
namespace {

constexpr const char* kFrozenLinearName = "sinew::frozen_linear";

/// A matrix with dense rows, or the transpose of one.
struct Factor {
  at::Tensor rows;
  bool is_transposed = false;

  [[nodiscard]] at::Tensor tensor() const { return is_transposed ? rows.t() : rows; }
  [[nodiscard]] std::int64_t size(std::int64_t axis) const {
    return rows.size(is_transposed ? 1 - axis : axis);
  }
  /// Its data is null unless it is float32.
  [[nodiscard]] simd::Matrix matrix() const {
    const bool is_wide = rows.scalar_type() == at::kFloat;
    const simd::Matrix stored{is_wide ? rows.const_data_ptr<float>() : nullptr, rows.stride(0), 1};
    return is_transposed ? stored.transposed() : stored;
  }
};

Factor transpose_of(const at::Tensor& rows) { return {rows, true}; }

void multiply_factors(const at::Tensor& c, const Factor& a, const Factor& b, simd::Input start) {
  const bool is_short = b.rows.scalar_type() != at::kFloat;
  multiply({.extent = {a.size(0), b.size(1)},
            .depth = a.size(1),
            .a = a.matrix(),
            .b = b.matrix(),
            .c = output_rows(c),
            .start = start,
            .short_b = is_short ? short_floats_of(b.rows) : simd::ShortFloats{}});
}

/// Sets c, which may be some columns of a wider matrix, to a b, or adds that to it.
void thin_product(const at::Tensor& c, const Factor& a, const Factor& b, bool adds) {
  if (c.is_cpu()) {
    multiply_factors(c, a, b, adds ? input_rows(c) : simd::Input{});
  } else {
    c.addmm_(a.tensor(), b.tensor(), /*beta=*/adds ? 1 : 0);
  }
}

at::Tensor thin_product(const Factor& a, const Factor& b) {
  at::Tensor c = at::empty({a.size(0), b.size(1)}, a.rows.options());
  thin_product(c, a, b, /*adds=*/false);
  return c;
}

/// Sets c to a times the frozen weight or its transpose, with operands of `type`, plus any bias.
void wide_product(at::Tensor& c, const at::Tensor& a, Factor weight, const at::Tensor& bias,
                  at::ScalarType type) {
  // The CPU's loops widen a weight as they read it.
  if (type != at::kFloat || !a.is_cpu()) weight.rows = weight.rows.to(type);
  if (!a.is_cpu() && bias.defined()) {
    at::addmm_out(c, bias.to(type), a, weight.tensor());
  } else if (!a.is_cpu()) {
    at::mm_out(c, a, weight.tensor());
  } else if (type != at::kFloat && prefers_native_bf16(weight.rows)) {
    c.set_data(multiply_with_onednn(a.to(type).contiguous(), weight.tensor(), bias));
  } else {
    multiply_factors(c, {a.to(type).to(at::kFloat)}, weight, input_rows(bias));
  }
}

at::Tensor rows_like(const at::Tensor& x, std::int64_t columns) {
  return x.is_cpu() ? allocate({x.size(0), columns}) : x.new_empty({x.size(0), columns});
}

struct FrozenCall {
  at::Tensor x;
  at::Tensor weight;
  at::Tensor bias;
  std::span<const LowRank> updates;
  /// That of the wide product's operands.
  at::ScalarType type;
};

/// What comes before the wide product.
struct ThinStart {
  /// As the products read it: float32 on the CPU, and elsewhere rounded.
  at::Tensor x;
  /// The scaled `down`s one below the other, so that x is read once for all: [ranks, K].
  at::Tensor downs;
  /// x times those: [T, ranks].
  at::Tensor narrow;
};

ThinStart start_frozen(const FrozenCall& call) {
  const at::NoGradGuard no_gradients;
  const at::ScalarType type = call.x.is_cpu() ? at::kFloat : call.type;
  ThinStart start{.x = with_dense_rows(call.x.to(type))};
  if (call.updates.empty()) return start;
  Tensors downs;
  for (const LowRank& update : call.updates) downs.push_back(update.down * update.scale);
  start.downs = (downs.size() == 1 ? downs.front() : at::cat(downs)).to(type).contiguous();
  start.narrow = thin_product({start.x}, transpose_of(start.downs));
  return start;
}

void finish_frozen(at::Tensor& y, const FrozenCall& call, const ThinStart& start) {
  const at::NoGradGuard no_gradients;
  wide_product(y, start.x, transpose_of(call.weight), call.bias, call.type);
  std::int64_t ranks = 0;
  for (const LowRank& update : call.updates) {
    const std::int64_t rank = update.up.size(1);
    thin_product(y.narrow(1, update.first, update.up.size(0)),
                 {start.narrow.narrow(1, ranks, rank)},
                 transpose_of(with_dense_rows(update.up.to(y.scalar_type()))), /*adds=*/true);
    ranks += rank;
  }
}

bool trains_any(std::span<const LowRank> updates) {
  return std::ranges::any_of(updates, [](const LowRank& update) {
    return update.down.requires_grad() || update.up.requires_grad();
  });
}

struct FrozenProduct : torch::autograd::Function<FrozenProduct> {
  /// The saved tensors. Each update's `up` follows them.
  enum Saved : std::uint8_t { kWeight, kInput, kDowns, kNarrow, kFirstUp };

  /// `inputs` are x, and then each update's `down` and `up`. The result is still to be computed, so
  /// that a recomputation, which ends with the last tensor that is saved, can skip that.
  static at::Tensor forward(torch::autograd::AutogradContext* context, at::TensorList /*inputs*/,
                            const FrozenCall* call, const ThinStart* start) {
    Tensors saved{call->x.requires_grad() ? call->weight : at::Tensor(),
                  trains_any(call->updates) ? start->x : at::Tensor(), start->downs, start->narrow};
    std::vector<std::int64_t> firsts;
    std::vector<double> scales;
    for (const LowRank& update : call->updates) {
      saved.push_back(update.up);
      firsts.push_back(update.first);
      scales.push_back(update.scale);
    }
    context->save_for_backward(std::move(saved));
    context->saved_data["firsts"] = firsts;
    context->saved_data["scales"] = scales;
    context->saved_data["type"] = call->type;
    return rows_like(start->x, call->weight.size(0));
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& grads) {
    TORCH_CHECK(!at::GradMode::is_enabled(), "second derivatives need --opt.all=false");
    const OperatorRange range = OperatorRange::backward_of(kFrozenLinearName, grads);
    const Tensors saved = context->get_saved_variables();
    const std::vector<std::int64_t> firsts = context->saved_data["firsts"].toIntVector();
    const std::vector<double> scales = context->saved_data["scales"].toDoubleVector();
    const at::Tensor grad = with_dense_rows(grads[0]);
    // One for x, two for each update, and the two pointers' places.
    Tensors gradients(3 + (2 * firsts.size()));
    if (saved[kWeight].defined()) {
      gradients[0] = rows_like(grad, saved[kWeight].size(1));
      wide_product(gradients[0], grad, {saved[kWeight]}, {},
                   context->saved_data["type"].toScalarType());
    }
    if (firsts.empty()) return gradients;

    const bool trains = saved[kInput].defined();
    const at::Tensor of_narrow = at::empty_like(saved[kNarrow]);
    std::vector<std::int64_t> ranks;
    for (std::int64_t i = 0, start = 0; i < std::ssize(firsts); start += ranks[i++]) {
      const at::Tensor up = with_dense_rows(saved[kFirstUp + i].to(grad.scalar_type()));
      const at::Tensor columns = grad.narrow(1, firsts[i], up.size(0));
      ranks.push_back(up.size(1));
      thin_product(of_narrow.narrow(1, start, ranks[i]), {columns}, {up}, /*adds=*/false);
      if (!trains) continue;
      gradients[2 + (2 * i)] =
          thin_product(transpose_of(columns), {saved[kNarrow].narrow(1, start, ranks[i])});
    }
    if (gradients[0].defined()) {
      thin_product(gradients[0], {of_narrow}, {saved[kDowns]}, /*adds=*/true);
    }
    if (!trains) return gradients;
    const Tensors of_downs =
        thin_product(transpose_of(of_narrow), {saved[kInput]}).split_with_sizes(ranks);
    for (std::size_t i = 0; i < of_downs.size(); ++i) {
      gradients[1 + (2 * i)] = of_downs[i].to(at::kFloat) * scales[i];
    }
    return gradients;
  }
};

void check_and_count_frozen(const FrozenCall& call) {
  const auto& [x, weight, bias, updates, type] = call;
  TORCH_CHECK(x.dim() == 2 && weight.dim() == 2 && x.size(1) == weight.size(1) &&
                  (!bias.defined() || bias.sizes() == weight.sizes().slice(0, 1)),
              "frozen_linear: x is ", x.sizes(), " and the weight ", weight.sizes());
  TORCH_CHECK(!weight.requires_grad() && !bias.requires_grad(), "frozen_linear: it is not frozen");
  count_product(x.numel() * weight.size(0), x, weight);
  for (const auto& [down, up, first, scale] : updates) {
    TORCH_CHECK(
        down.dim() == 2 && up.dim() == 2 && down.size(1) == x.size(1) &&
            up.size(1) == down.size(0) && first >= 0 && first + up.size(0) <= weight.size(0),
        "frozen_linear: ", up.sizes(), " by ", down.sizes(), " does not fit ", weight.sizes());
    count_product(x.size(0) * down.numel(), x, down);
    count_product(x.size(0) * up.numel(), down, up);
  }
}

}  // namespace

at::Tensor frozen_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                         std::span<const LowRank> updates, Precision precision) {
  const OperatorRange range(kFrozenLinearName, {&x, &weight, &bias});
  FrozenCall call{x, weight, bias, updates, operand_type(precision)};
  check_and_count_frozen(call);
  // On a card, ATen's own product is all that an unadapted weight of the right type needs.
  const bool is_fast = x.is_cpu() ? PackedMatrix::supports(weight) &&
                                        takes_fast_path(Speedup::kFastMatmul, {x, bias})
                                  : enabled(Speedup::kFastMatmul) &&
                                        (!updates.empty() || weight.scalar_type() != call.type);
  if (!is_fast || is_quantized(precision)) {
    return plain::frozen_linear(x, weight, bias, updates, precision);
  }
  call.weight = weight.contiguous();
  call.bias = with_dense_rows(bias);
  const ThinStart start = start_frozen(call);
  Tensors inputs{x};
  for (const LowRank& update : updates) inputs.insert(inputs.end(), {update.down, update.up});
  const bool records = at::GradMode::is_enabled() && (x.requires_grad() || trains_any(updates));
  at::Tensor y = records ? FrozenProduct::apply(at::TensorList(inputs), &call, &start)
                         : rows_like(start.x, weight.size(0));
  finish_frozen(y, call, start);
  return y;
}

at::Tensor plain::frozen_linear(const at::Tensor& x, const at::Tensor& weight,
                                const at::Tensor& bias, std::span<const LowRank> updates,
                                Precision precision) {
  const bool is_widened = precision == Precision::kFp32 && weight.element_size() == 2;
  return add_low_ranks(
      plain::linear(x, is_widened ? weight.to(at::kFloat) : weight, bias, precision), x, updates);
}

at::Tensor plain::add_low_ranks(at::Tensor y, const at::Tensor& x,
                                std::span<const LowRank> updates) {
  const at::ScalarType type = y.scalar_type();
  for (const auto& [down, up, first, scale] : updates) {
    const at::Tensor change =
        at::linear(at::linear(x.to(type), down.to(type)), up.to(type)) * scale;
    y = y + at::constant_pad_nd(change, {first, y.size(1) - first - up.size(0)});
  }
  return y;
}

}  // namespace sinew::kernels
