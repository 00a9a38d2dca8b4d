#include "train/optimizer.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "base/speedups.h"
#include "formats/safetensors.h"
#include "kernels/optimizer.h"

namespace sinew {
namespace {

/// Below this many values, one thread per parameter beats all threads on each.
constexpr std::int64_t kSmallParameter = 1 << 17;

/// In the order in which PyTorch's optimizer numbers them.
std::vector<const Parameter*> by_position(const ParameterSet& parameters, bool uses_groups) {
  std::vector<const Parameter*> ordered;
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.is_buffer) ordered.push_back(&parameter);
  }
  if (uses_groups) std::ranges::stable_sort(ordered, {}, &Parameter::group);
  return ordered;
}

}  // namespace

void OptimizerOptions::describe(Options& options) {
  options.add("type", type, "muon updates the hidden matrices with Muon, and the rest with AdamW")
      .one_of({"adamw", "adam", "muon"});
  options.add("lr", lr, "peak learning rate").above(0);
  options.add("weight_decay", weight_decay, "decoupled, except under adam").at_least(0);
  options.add("grad_clip_norm", grad_clip_norm, "largest gradient norm; 0 is none").at_least(0);
  options.add("betas", betas, "decay of AdamW's two moments").at_least(0).at_most(0.999999);
  options.add("eps", eps, "AdamW's epsilon").above(0);
}

at::Tensor Optimizer::Slot::gradient() const {
  const at::Tensor& found = parameter->value.grad();
  return found.defined() ? found : at::zeros_like(parameter->value);
}

// This gives the step AdamW's usual root mean square of 0.2 (Liu et al., 2025).
double Optimizer::Slot::muon_scale() const {
  return 0.2 * std::sqrt(static_cast<double>(std::max(mean.size(0), mean.size(1))));
}

Optimizer::Optimizer(const ParameterSet& parameters, OptimizerOptions options)
    : options_(std::move(options)), device_(parameters.placement().device) {
  const std::vector<const Parameter*> ordered = by_position(parameters, options_.uses_groups);
  for (std::size_t position = 0; position < ordered.size(); ++position) {
    const Parameter& parameter = *ordered[position];
    if (!parameter.trainable) continue;
    if (parameters.is_constant()) fail("A policy that was loaded for inference cannot be trained.");
    const bool uses_muon = options_.type == "muon" && parameter.hidden;
    slots_.push_back({.parameter = &parameter,
                      .key = fmt::format("state/{}/", position),
                      .mean = at::zeros_like(parameter.value),
                      .mean_square = uses_muon ? at::Tensor() : at::zeros_like(parameter.value),
                      .lr_scale = options_.uses_groups ? parameter.lr_scale : 1});
  }
  if (!device_.is_cpu() && enabled(Speedup::kFusedOptimizer)) {
    card_steps_ = at::zeros(std::ssize(slots_), scalar_options().dtype(at::kFloat));
  }
}

at::TensorOptions Optimizer::scalar_options() const {
  return at::TensorOptions(device_).dtype(at::kDouble);
}

void Optimizer::clear_gradients() const {
  for (const Slot& slot : slots_) slot.parameter->value.mutable_grad().reset();
}

double Optimizer::gradient_norm() const {
  std::vector<at::Tensor> gradients;
  gradients.reserve(slots_.size());
  for (const Slot& slot : slots_) gradients.push_back(slot.parameter->value.grad());
  return std::sqrt(kernels::squared_norm(gradients));
}

void Optimizer::update_with_muon(const Slot& slot, double lr, double clip) const {
  const at::Tensor& value = slot.parameter->value;
  const at::Tensor gradient = slot.gradient() * clip;
  slot.mean.lerp_(gradient, 1 - kMuonMomentum);
  const at::Tensor direction = kernels::orthogonalize(gradient.lerp(slot.mean, kMuonMomentum));
  value.mul_(1 - (lr * options_.weight_decay)).sub_(direction, lr * slot.muon_scale());
}

void Optimizer::update_slot(Slot& slot, double lr, double clip) const {
  const at::NoGradGuard no_gradients;
  const Parameter& parameter = *slot.parameter;
  ++slot.steps;
  if (slot.mean_square.defined()) {
    const bool is_decoupled = options_.type != "adam";
    kernels::adamw_update(parameter.value, slot.gradient(), slot.mean, slot.mean_square,
                          {.lr = lr * slot.lr_scale,
                           .beta1 = options_.betas[0],
                           .beta2 = options_.betas[1],
                           .eps = options_.eps,
                           .weight_decay = is_decoupled ? options_.weight_decay : 0,
                           .grad_scale = clip,
                           .step = slot.steps,
                           .l2_decay = is_decoupled ? 0 : options_.weight_decay});
  } else {
    update_with_muon(slot, lr * slot.lr_scale, clip);
  }
  parameter.value.mutable_grad().reset();
}

void Optimizer::update(double lr, double gradient_norm) {
  queue_update(lr, {.scale = at::ones({}, scalar_options()),
                    .norm = at::full({}, gradient_norm, scalar_options()),
                    .skip = at::zeros({}, scalar_options().dtype(at::kBool))});
}

void Optimizer::queue_update(double lr, const GradientVerdict& verdict) {
  if (card_steps_.defined()) {
    update_on_card(lr, verdict);
  } else if (verdict.skip.item<bool>()) {
    clear_gradients();
  } else {
    update_on_host(lr, verdict.norm.item<double>(), verdict.scale.item<double>());
  }
}

void Optimizer::update_on_host(double lr, double gradient_norm, double scale) {
  const double limit = options_.grad_clip_norm;
  const double clip = (limit > 0 ? std::min(1.0, limit / (gradient_norm + kClipEps)) : 1) / scale;
  std::vector<Slot*> small;
  for (Slot& slot : slots_) {
    if (slot.mean.is_cpu() && slot.mean.numel() < kSmallParameter) {
      small.push_back(&slot);
    } else {
      update_slot(slot, lr, clip);
    }
  }
  std::atomic<std::size_t> next = 0;
  at::parallel_for(0, at::get_num_threads(), 1, [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
    for (std::size_t i = next++; i < small.size(); i = next++) update_slot(*small[i], lr, clip);
  });
}

NamedTensors Optimizer::moments() const {
  NamedTensors tensors;
  for (const Slot& slot : slots_) {
    if (slot.mean_square.defined()) {
      tensors[slot.key + "exp_avg"] = slot.mean;
      tensors[slot.key + "exp_avg_sq"] = slot.mean_square;
    } else {
      tensors[slot.key + "momentum_buffer"] = slot.mean;
    }
  }
  return tensors;
}

void Optimizer::save(const fs::path& path) const {
  NamedTensors tensors = moments();
  const at::Tensor counted = card_steps_.defined() ? card_steps_.cpu() : at::Tensor();
  for (std::int64_t i = 0; i < std::ssize(slots_); ++i) {
    tensors[slots_[i].key + "step"] =
        counted.defined() ? counted[i] : at::full({}, slots_[i].steps, at::kFloat);
  }
  write_safetensors(path, tensors);
}

void Optimizer::load(const fs::path& path) {
  const SafetensorsFile file(path);
  for (const auto& [name, tensor] : moments()) {
    if (!file.entries().contains(name)) {
      fail(
          "{} lacks {}, so it belongs to a run with another optimizer or other frozen parts. Keep "
          "those when resuming, or start a new run with --policy.path.",
          path, name);
    }
    file.read_into(name, tensor);
  }
  std::vector<std::int64_t> counts;
  for (Slot& slot : slots_) {
    slot.steps = static_cast<std::int64_t>(file.read(slot.key + "step").item<double>());
    counts.push_back(slot.steps);
  }
  if (card_steps_.defined()) card_steps_.copy_(at::tensor(counts));
}

}  // namespace sinew
