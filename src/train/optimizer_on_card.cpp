// The optimizer's step without a look at any value, so that the host never waits for a card.

#include <ATen/ATen.h>

#include <map>

#include "device/transfer.h"
#include "kernels/ascend.h"
#include "kernels/optimizer.h"
#include "train/optimizer.h"

namespace sinew {

Optimizer::MuonStep Optimizer::muon_on_card(double lr, const at::Tensor& divisor,
                                            const at::Tensor& skip) const {
  const at::Tensor goes = skip.logical_not().to(at::kFloat);
  return {.look_ahead =
              [divisor, skip, goes](const Slot& slot) {
                const at::Tensor gradient = (slot.gradient() / divisor).masked_fill_(skip, 0);
                slot.mean.lerp_(gradient, goes * (1 - kMuonMomentum));
                return gradient.lerp(slot.mean, kMuonMomentum);
              },
          .descend =
              [this, lr, goes](const Slot& slot, const at::Tensor& direction) {
                const double rate = lr * slot.lr_scale;
                slot.value.mul_(1 - (goes * (rate * options_.weight_decay)))
                    .addcmul_(direction, goes, -rate * slot.muon_scale());
              }};
}

void Optimizer::update_whole_with_muon(const MuonStep& muon) const {
  // A group holds about five copies of its matrices.
  constexpr std::int64_t kValuesAtOnce = std::int64_t{1} << 24U;
  const at::NoGradGuard no_gradients;
  std::vector<const Slot*> group;
  std::int64_t values = 0;
  const auto update_group = [&] {
    std::vector<at::Tensor> ahead;
    ahead.reserve(group.size());
    for (const Slot* slot : group) ahead.push_back(muon.look_ahead(*slot));
    const std::vector<at::Tensor> directions = kernels::orthogonalize_together(ahead);
    for (std::size_t i = 0; i < group.size(); ++i) muon.descend(*group[i], directions[i]);
    group.clear();
    values = 0;
  };
  for (const Slot& slot : slots_) {
    if (!slot.uses_muon() || !slot.is_whole()) continue;
    if (!kernels::ascend::takes_grouped_products(device_)) {
      muon.descend(slot, kernels::orthogonalize(muon.look_ahead(slot)));
      continue;
    }
    group.push_back(&slot);
    values += slot.value.numel();
    if (values >= kValuesAtOnce || std::ssize(group) == kernels::ascend::kMostGroups)
      update_group();
  }
  if (!group.empty()) update_group();
}

void Optimizer::update_on_card(double lr, const GradientVerdict& verdict) {
  const at::NoGradGuard no_gradients;
  const double limit = options_.grad_clip_norm;
  const at::Tensor divisor =
      (limit > 0 ? verdict.scale * ((verdict.norm + kClipEps) / limit).clamp_min(1) : verdict.scale)
          .to(at::kFloat);

  const MuonStep muon = muon_on_card(lr, divisor, verdict.skip);
  update_pieces_with_muon(muon);
  update_whole_with_muon(muon);

  struct Group {
    std::vector<at::Tensor> values, gradients, means, mean_squares, steps;
  };
  std::map<double, Group> by_lr_scale;
  std::vector<float> increments(slots_.size());
  for (std::int64_t i = 0; i < std::ssize(slots_); ++i) {
    const Slot& slot = slots_[i];
    increments[i] = 1;
    if (slot.uses_muon() || slot.value.numel() == 0) continue;
    Group& group = by_lr_scale[slot.lr_scale];
    group.values.push_back(slot.value);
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
