#include "kernels/residual_norm.h"

#include <ATen/ATen.h>

#include "device/ranges.h"
#include "kernels/cuda/operators.h"
#include "kernels/norm.h"

namespace sinew::kernels {
namespace {

cuda::NormConstants constants_of(const Norm& norm) {
  const bool adds_one = norm.kind == NormKind::kRms || norm.kind == NormKind::kAdaptiveRms;
  return {.gain_offset = adds_one ? 1.0F : 0.0F,
          .eps = static_cast<float>(norm.eps),
          .centered = norm.kind == NormKind::kLayer};
}

/// What does not fit is left to the single operators, which say why.
bool fits_rows(const at::Tensor& x, const at::Tensor& modulation) {
  return x.dim() == 2 && modulation.size(-1) == x.size(1) && x.numel() % modulation.numel() == 0;
}

bool fits_card(const at::Tensor& x, const Norm& norm) {
  return cuda::takes_kernels(Speedup::kFusedNorm, {x, norm.gain, norm.shift}) &&
         fits_rows(x, norm.gain) &&
         (!norm.shift.defined() || norm.shift.sizes() == norm.gain.sizes());
}

}  // namespace

at::Tensor apply_norm(const at::Tensor& x, const Norm& norm) {
  if (fits_card(x, norm)) {
    const OperatorRange range("sinew::norm", {&x, &norm.gain});
    return cuda::norm(constants_of(norm), x, norm.gain, norm.shift, operand_type(norm.precision));
  }
  switch (norm.kind) {
    case NormKind::kLayer:
      return layer_norm(x, norm.gain, norm.shift, norm.eps);
    case NormKind::kRms:
      return rms_norm(x, norm.gain, norm.eps);
    case NormKind::kScaledRms:
      return scaled_rms_norm(x, norm.gain, norm.eps);
    case NormKind::kAdaptiveRms:
      break;
  }
  return adaptive_rms_norm(x, norm.gain, norm.shift, norm.eps);
}

NormedSum add_and_norm(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gate,
                       const Norm& norm) {
  if (!at::GradMode::is_enabled() && fits_card(x, norm) &&
      cuda::takes_kernels(Speedup::kFusedNorm, {x, branch, gate}) && branch.sizes() == x.sizes() &&
      (!gate.defined() || fits_rows(x, gate))) {
    const OperatorRange range("sinew::add_and_norm", {&x, &norm.gain});
    auto [sum, normed] = cuda::residual_and_norm(constants_of(norm), x, branch, gate, norm.gain,
                                                 norm.shift, operand_type(norm.precision));
    return {std::move(sum), std::move(normed)};
  }
  const at::Tensor sum = gate.defined() ? gated_residual(x, branch, gate) : x + branch;
  return {sum, apply_norm(sum, norm)};
}

}  // namespace sinew::kernels
