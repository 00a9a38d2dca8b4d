#include "kernels/onednn.h"

#include <ATen/ATen.h>

#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "device/rehearsal.h"
#include "kernels/fast_path.h"
#include "kernels/matmul.h"

namespace sinew::kernels {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

const dnnl::engine& cpu_engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

Layout matrix_layout(std::int64_t rows, std::int64_t columns, at::ScalarType type = at::kFloat,
                     Tag tag = Tag::ab) {
  using Type = dnnl::memory::data_type;
  return {{rows, columns}, type == at::kBFloat16 ? Type::bf16 : Type::f32, tag};
}

Layout layout_of(const at::Tensor& matrix) {
  return matrix_layout(matrix.size(0), matrix.size(1), matrix.scalar_type(),
                       matrix.is_contiguous() ? Tag::ab : Tag::ba);
}

dnnl::memory memory_of(const Layout& layout, const at::Tensor& tensor) {
  return {layout, cpu_engine(), tensor.data_ptr()};
}

dnnl::matmul::primitive_desc describe_product(const Layout& a, const Layout& b, bool has_bias) {
  at::internal::lazy_init_num_threads();  // oneDNN asks OpenMP how many threads to plan for.
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const std::int64_t columns = b.get_dims()[1];
  const Layout bias = has_bias ? matrix_layout(1, columns) : Layout();
  return {cpu_engine(), a, b, bias, matrix_layout(a.get_dims()[0], columns), attributes};
}

at::Tensor run_product(const at::Tensor& a, const dnnl::memory& b, const at::Tensor& bias) {
  const dnnl::matmul::primitive_desc product =
      describe_product(layout_of(a), b.get_desc(), bias.defined());
  const auto scratch_bytes = static_cast<std::int64_t>(product.scratchpad_desc().get_size());
  const at::Tensor scratch = allocate({divide_up(scratch_bytes, sizeof(float))});
  at::Tensor c = allocate(product.dst_desc().get_dims());
  if (is_rehearsing()) return c;
  std::unordered_map<int, dnnl::memory> arguments{
      {DNNL_ARG_SRC, memory_of(product.src_desc(), a)},
      {DNNL_ARG_WEIGHTS, b},
      {DNNL_ARG_DST, memory_of(product.dst_desc(), c)},
      {DNNL_ARG_SCRATCHPAD, memory_of(product.scratchpad_desc(), scratch)}};
  if (bias.defined()) arguments.emplace(DNNL_ARG_BIAS, memory_of(product.bias_desc(), bias));
  dnnl::stream stream(cpu_engine());
  // oneDNN keeps the code that it generates for a shape.
  dnnl::matmul(product).execute(stream, arguments);
  stream.wait();
  return c;
}

class OneDnnWeight : public PackedWeight {
 public:
  explicit OneDnnWeight(const at::Tensor& weight)
      : PackedWeight(weight), type_(weight.scalar_type()) {
    // The layout that oneDNN chooses for many tokens serves any number of them.
    constexpr std::int64_t kTypicalTokens = 512;
    const Layout layout = describe_product(matrix_layout(kTypicalTokens, inputs(), type_),
                                           matrix_layout(inputs(), outputs(), type_, Tag::any),
                                           /*has_bias=*/false)
                              .weights_desc();
    values_ = allocate_for_weight(static_cast<std::int64_t>(layout.get_size()));
    packed_ = {layout, cpu_engine(), values_.get()};
    dnnl::memory from = memory_of(matrix_layout(inputs(), outputs(), type_, Tag::ba), weight);
    dnnl::stream stream(cpu_engine());
    dnnl::reorder(from, packed_).execute(stream, from, packed_);
    stream.wait();
  }

  [[nodiscard]] at::Tensor multiply(const at::Tensor& x, const at::Tensor& bias) const override {
    const at::Tensor rows = x.detach().to(type_).contiguous();
    const std::int64_t missing = kIndependentRows - x.size(0);
    if (missing <= 0) return run_product(rows, packed_, bias);
    // oneDNN chooses its code, and with it the order of the sums, by the number of rows.
    return run_product(at::constant_pad_nd(rows, {0, 0, 0, missing}), packed_, bias)
        .narrow(0, 0, x.size(0));
  }

 private:
  at::ScalarType type_;
  std::shared_ptr<std::byte> values_;
  dnnl::memory packed_;
};

}  // namespace

bool onednn_has_bf16() {
  // The value of an instruction set holds the bits of all that it includes.
  constexpr auto kNeeded = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kNeeded) == kNeeded;
}

std::unique_ptr<PackedWeight> pack_for_onednn(const at::Tensor& weight) {
  return std::make_unique<OneDnnWeight>(weight);
}

at::Tensor multiply_with_onednn(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
  return run_product(a, memory_of(layout_of(b), b), bias);
}

}  // namespace sinew::kernels
