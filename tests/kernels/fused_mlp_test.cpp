#include "kernels/fused_mlp.h"

#include <ATen/ATen.h>

#include "kernels/twins.h"
#include "support/support.h"

namespace sinew::test {
namespace {

using kernels::FusedMlp;
using kernels::simd::MlpActivation;

at::Tensor viewed(kernels::simd::Output rows, std::int64_t count, std::int64_t width) {
  return at::from_blob(rows.data, {count, width}, {rows.stride, 1});
}

at::Tensor plain_mlp(at::Tensor x, const Tensors& weights, MlpActivation activation) {
  for (std::size_t i = 0; i < weights.size(); i += 2) {
    x = at::linear(x, weights[i], weights[i + 1]);
    if (i + 2 == weights.size()) break;
    if (activation == MlpActivation::kTanh) x = x.tanh();
    if (activation == MlpActivation::kElu) x = at::elu(x);
    if (activation == MlpActivation::kRelu) x = x.relu();
  }
  return x;
}

TEST(FusedMlp, GivesAutogradsOutputsAndGradients) {
  if (kernels::simd::mlp_loops() == nullptr) GTEST_SKIP() << "This build lacks Highway.";
  for_each_case(45, [](Random& random) {
    const auto activation = static_cast<MlpActivation>(random.below(3));
    const std::int64_t inputs = between(random, 1, 40);
    std::int64_t width = inputs;
    std::vector<FusedMlp::Layer> layers;
    Tensors exact;
    for (std::int64_t left = between(random, 1, 4); left > 0; --left) {
      const std::int64_t outputs = between(random, 1, 70);
      layers.push_back({.weight = scattered(random, {outputs, width}).contiguous() / 4,
                        .bias = scattered(random, {outputs}).clone(at::MemoryFormat::Contiguous)});
      exact.push_back(layers.back().weight.to(at::kDouble).requires_grad_());
      exact.push_back(layers.back().bias.to(at::kDouble).requires_grad_());
      width = outputs;
    }
    const FusedMlp mlp(layers, activation);
    const FusedMlp::Pass pass(mlp);
    const at::Tensor sums = at::zeros({mlp.sums_size()});
    for (int block = 0; block < 2; ++block) {
      const std::int64_t rows = between(random, 1, FusedMlp::kBlockRows);
      const at::Tensor x = scattered(random, {rows, inputs});
      const at::Tensor upstream = scattered(random, {rows, width});
      const at::Tensor expected = plain_mlp(x.to(at::kDouble), exact, activation);
      expected.backward(upstream.to(at::kDouble));

      viewed(pass.inputs(), rows, inputs).copy_(x);
      const at::Tensor outputs = viewed(pass.forward(rows), rows, width);
      EXPECT_TRUE(close(outputs, expected.detach(), 1e-5 * expected.abs().max().item<double>()));
      outputs.copy_(upstream);
      pass.backward(rows, sums.mutable_data_ptr<float>());
    }
    for (at::Tensor& weight : exact) weight = weight.grad().flatten();
    const at::Tensor expected = at::cat(exact);
    const at::Tensor gradients = at::empty(expected.sizes());
    mlp.unpack(sums.const_data_ptr<float>(),
               std::span(gradients.mutable_data_ptr<float>(), gradients.numel()));
    EXPECT_TRUE(close(gradients, expected, 2e-5 * expected.abs().max().item<double>()));
  });
}

}  // namespace
}  // namespace sinew::test
