#include "kernels/attention_probes.h"

#include <ATen/ATen.h>

#include <array>
#include <cmath>
#include <limits>

#include "kernels/ascend.h"

// Tensors are [S, L, H, D]. All kernels get the hardest case that they serve: shared key heads, and
// a causal mask that is aligned with the last of more keys than queries.
namespace sinew::kernels {
namespace {

constexpr std::int64_t kProbedSequences = 2;
constexpr std::int64_t kProbedQueries = 16;
constexpr std::int64_t kProbedKeys = 32;
constexpr std::int64_t kProbedKeyHeads = 2;
constexpr std::int64_t kProbedGroup = 2;
constexpr std::int64_t kProbedWidth = 64;

/// On the CPU: bool [L, K].
at::Tensor probed_mask() {
  return at::ones({kProbedQueries, kProbedKeys}, at::kBool).tril(kProbedKeys - kProbedQueries);
}

at::Tensor probed_bias() {
  return at::zeros({kProbedQueries, kProbedKeys})
      .masked_fill_(~probed_mask(), -std::numeric_limits<float>::infinity());
}

/// [S, H, K, D], with a key head for each query head.
at::Tensor spread_heads(const at::Tensor& x) {
  return x.unsqueeze(3).expand({-1, -1, -1, kProbedGroup, -1}).flatten(2, 3).transpose(1, 2);
}

at::Tensor attend_plainly(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
  const at::Tensor scores =
      q.transpose(1, 2).matmul(spread_heads(k).mT()) / std::sqrt(kProbedWidth);
  return (scores + probed_bias()).softmax(-1).matmul(spread_heads(v)).transpose(1, 2);
}

at::Tensor attend_with(AttentionKernel kernel, const at::Tensor& q, const at::Tensor& k,
                       const at::Tensor& v) {
  if (kernel == AttentionKernel::kAscend) {
    return ascend::attention(q, k, v,
                             probed_mask().to(q.device()).expand({kProbedSequences, -1, -1}));
  }
  if (kernel == AttentionKernel::kLibTorch) {
    return at::scaled_dot_product_attention(q.transpose(1, 2), spread_heads(k), spread_heads(v),
                                            probed_bias().to(q.scalar_type()).to(q.device()))
        .transpose(1, 2);
  }
  const auto starts = [&](std::int64_t length) {
    return (at::arange(kProbedSequences + 1, at::kInt) * length).to(q.device());
  };
  return std::get<0>(at::_flash_attention_forward(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1),
                                                  starts(kProbedQueries), starts(kProbedKeys),
                                                  kProbedQueries, kProbedKeys, /*dropout_p=*/0,
                                                  /*is_causal=*/true, /*return_debug_mask=*/false))
      .view_as(q);
}

}  // namespace

ProbeResult probe_attention(AttentionKernel kernel, c10::Device device, at::ScalarType type,
                            Pass pass) {
  return probe(device, type, pass, [kernel](Operands& operands) {
    const at::Tensor q =
        operands({kProbedSequences, kProbedQueries, kProbedKeyHeads * kProbedGroup, kProbedWidth});
    const at::Tensor k = operands({kProbedSequences, kProbedKeys, kProbedKeyHeads, kProbedWidth});
    const at::Tensor v = operands(k.sizes());
    return operands.is_reference() ? attend_plainly(q, k, v) : attend_with(kernel, q, k, v);
  });
}

bool attends_rightly(AttentionKernel kernel, const at::Tensor& queries) {
  static std::array<RememberedProbes, 3> probes{RememberedProbes("LibTorch's fused attention"),
                                                RememberedProbes("Flash attention"),
                                                RememberedProbes("Ascend's fused attention")};
  const Pass pass = at::GradMode::is_enabled() ? Pass::kBackward : Pass::kForward;
  return probes.at(static_cast<std::size_t>(kernel))
      .passes(queries.device(), queries.scalar_type(), pass, [&] {
        return probe_attention(kernel, queries.device(), queries.scalar_type(), pass);
      });
}

}  // namespace sinew::kernels
