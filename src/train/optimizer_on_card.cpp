// The optimizer's step without a look at any value, so that the host never waits for a card.

#include <ATen/ATen.h>

#include <map>

#include "device/transfer.h"
#include "kernels/optimizer.h"
#include "train/optimizer.h"

namespace sinew {

at::Tensor Optimizer::queue_gradient_norm() const {
  if (!card_steps_.defined()) return at::full({}, gradient_norm(), scalar_options());
  std::vector<at::Tensor> gradients;
  for (const Slot& slot : slots_) {
    if (slot.parameter->value.grad().defined()) gradients.push_back(slot.parameter->value.grad());
  }
  if (gradients.empty()) return at::zeros({}, scalar_options());
  return at::linalg_vector_norm(at::stack(at::_foreach_norm(gradients)).to(at::kDouble));
}

void Optimizer::update_with_muon_on_card(const Slot& slot, double lr, const at::Tensor& divisor,
                                         const at::Tensor& skip) const {
  const at::Tensor& value = slot.parameter->value;
  const at::Tensor goes = skip.logical_not().to(at::kFloat);
  const at::Tensor gradient = (slot.gradient() / divisor).masked_fill_(skip, 0);
  slot.mean.lerp_(gradient, goes * (1 - kMuonMomentum));
  const at::Tensor direction = kernels::orthogonalize(gradient.lerp(slot.mean, kMuonMomentum));
  value.mul_(1 - (goes * (lr * options_.weight_decay)))
      .addcmul_(direction, goes, -lr * slot.muon_scale());
}

void Optimizer::update_on_card(double lr, const GradientVerdict& verdict) {
  const at::NoGradGuard no_gradients;
  const double limit = options_.grad_clip_norm;
  const at::Tensor divisor =
      (limit > 0 ? verdict.scale * ((verdict.norm + kClipEps) / limit).clamp_min(1) : verdict.scale)
          .to(at::kFloat);

  struct Group {
    std::vector<at::Tensor> values, gradients, means, mean_squares, steps;
  };
  std::map<double, Group> by_lr_scale;
  std::vector<float> increments(slots_.size());
  for (std::int64_t i = 0; i < std::ssize(slots_); ++i) {
    const Slot& slot = slots_[i];
    increments[i] = 1;
    if (!slot.mean_square.defined()) {
      update_with_muon_on_card(slot, lr * slot.lr_scale, divisor, verdict.skip);
      continue;
    }
    Group& group = by_lr_scale[slot.lr_scale];
    group.values.push_back(slot.parameter->value);
    group.gradients.push_back(slot.gradient());
    group.means.push_back(slot.mean);
    group.mean_squares.push_back(slot.mean_square);
    group.steps.push_back(card_steps_[i]);
  }
  card_steps_.add_(to_device(at::tensor(increments), device_).masked_fill(verdict.skip, 0));

  // LibTorch's kernel divides the gradients as it reads them, and does nothing if told to skip.
  const at::Tensor skip = verdict.skip.to(at::kFloat);
  const auto [beta1, beta2] = options_.betas;
  for (const auto& [lr_scale, group] : by_lr_scale) {
    const auto& [values, gradients, means, mean_squares, steps] = group;
    if (options_.type == "adam") {
      at::_fused_adam_(values, gradients, means, mean_squares, {}, steps, lr * lr_scale, beta1,
                       beta2, options_.weight_decay, options_.eps, /*amsgrad=*/false,
                       /*maximize=*/false, divisor, skip);
    } else {
      at::_fused_adamw_(values, gradients, means, mean_squares, {}, steps, lr * lr_scale, beta1,
                        beta2, options_.weight_decay, options_.eps, /*amsgrad=*/false,
                        /*maximize=*/false, divisor, skip);
    }
    // As after any change in place, a graph that saved the old values must refuse to run.
    for (const at::Tensor& value : values) value.unsafeGetTensorImpl()->bump_version();
  }
  clear_gradients();
}

}  // namespace sinew
