#include "kernels/onednn.h"

#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>

#include "kernels/fast_path.h"

namespace sinew::kernels {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

const dnnl::engine& cpu_engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

Layout matrix_layout(std::int64_t rows, std::int64_t columns, Tag tag = Tag::ab) {
  return {{rows, columns}, dnnl::memory::data_type::f32, tag};
}

dnnl::memory memory_of(const Layout& layout, const at::Tensor& tensor) {
  return {layout, cpu_engine(), tensor.data_ptr()};
}

at::Tensor allocate_for(const Layout& layout) {
  return allocate({divide_up(static_cast<std::int64_t>(layout.get_size()), sizeof(float))});
}

class OneDnnWeight : public PackedWeight {
 public:
  explicit OneDnnWeight(const at::Tensor& weight) : PackedWeight(weight) {
    // The layout that oneDNN chooses for many tokens serves any number of them.
    constexpr std::int64_t kTypicalTokens = 512;
    const Layout undecided = matrix_layout(inputs(), outputs(), Tag::any);
    layout_ = describe(kTypicalTokens, undecided, {}).weights_desc();
    packed_ = allocate_for(layout_);
    dnnl::memory from = memory_of(matrix_layout(inputs(), outputs(), Tag::ba), weight);
    dnnl::memory to = memory_of(layout_, packed_);
    dnnl::stream stream(cpu_engine());
    dnnl::reorder(from, to).execute(stream, from, to);
    stream.wait();
  }

  [[nodiscard]] at::Tensor multiply(const at::Tensor& x, const at::Tensor& bias) const override {
    const dnnl::matmul::primitive_desc product =
        describe(x.size(0), layout_, bias.defined() ? matrix_layout(1, outputs()) : Layout());
    const at::Tensor dense = x.contiguous();
    const at::Tensor scratch = allocate_for(product.scratchpad_desc());
    at::Tensor y = allocate({x.size(0), outputs()});
    std::unordered_map<int, dnnl::memory> arguments{
        {DNNL_ARG_SRC, memory_of(product.src_desc(), dense)},
        {DNNL_ARG_WEIGHTS, memory_of(layout_, packed_)},
        {DNNL_ARG_DST, memory_of(product.dst_desc(), y)},
        {DNNL_ARG_SCRATCHPAD, memory_of(product.scratchpad_desc(), scratch)}};
    if (bias.defined()) arguments.emplace(DNNL_ARG_BIAS, memory_of(product.bias_desc(), bias));
    dnnl::stream stream(cpu_engine());
    // oneDNN keeps the code that it generates for a shape.
    dnnl::matmul(product).execute(stream, arguments);
    stream.wait();
    return y;
  }

 private:
  [[nodiscard]] dnnl::matmul::primitive_desc describe(std::int64_t tokens, const Layout& weight,
                                                      const Layout& bias) const {
    at::internal::lazy_init_num_threads();  // oneDNN asks OpenMP how many threads to plan for.
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    return {cpu_engine(), matrix_layout(tokens, inputs()),  weight,
            bias,         matrix_layout(tokens, outputs()), attributes};
  }

  Layout layout_;
  at::Tensor packed_;
};

}  // namespace

std::unique_ptr<PackedWeight> pack_for_onednn(const at::Tensor& weight) {
  return std::make_unique<OneDnnWeight>(weight);
}

}  // namespace sinew::kernels
