#include "policies/openvla/oft.h"

#include <ATen/ATen.h>

#include "kernels/activation.h"

namespace sinew::openvla {
namespace {

constexpr double kHeadNormEps = 1e-5;
constexpr std::int64_t kHeadDepth = 2;
const LinearOptions kInner{.bias = true};
const LinearOptions kOuter{.bias = true, .hidden = false, .sensitive = true};

}  // namespace

StateProjector::StateProjector(const Scope& scope, std::int64_t state_size, std::int64_t width)
    : in_(scope / "fc1", state_size, width, kOuter), out_(scope / "fc2", width, width, kInner) {}

at::Tensor StateProjector::operator()(const at::Tensor& state) const {
  return out_(kernels::gelu(in_(state)));
}

ActionHead::ActionHead(const Scope& scope, std::int64_t action_size, std::int64_t width)
    : input_width_(action_size * width),
      in_norm_(scope / "layer_norm1", input_width_, kHeadNormEps),
      in_(scope / "fc1", input_width_, width, kInner),
      residuals_(make_blocks(scope / "mlp_resnet_blocks", kHeadDepth,
                             [width](const Scope& block, std::int64_t /*index*/) {
                               return Residual{.norm = {block / "ffn.0", width, kHeadNormEps},
                                               .linear = {block / "ffn.1", width, width, kInner}};
                             })),
      out_norm_(scope / "layer_norm2", width, kHeadNormEps),
      out_(scope / "fc2", width, action_size, kOuter) {}

at::Tensor ActionHead::operator()(const at::Tensor& states) const {
  at::Tensor x = in_(in_norm_(states.reshape({-1, input_width_}))).relu().to(at::kFloat);
  for (const auto& [norm, linear] : residuals_) x = x + linear(norm(x)).relu();
  return out_(out_norm_(x));
}

}  // namespace sinew::openvla
