#include "train/optimizer.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "formats/safetensors.h"
#include "kernels/optimizer.h"

namespace sinew {
namespace {

constexpr double kMuonMomentum = 0.95;
/// Below this many values, one thread per parameter beats all threads on each.
constexpr std::int64_t kSmallParameter = 1 << 17;

at::Tensor gradient_of(const Parameter& parameter) {
  const at::Tensor& gradient = parameter.value.grad();
  return gradient.defined() ? gradient : at::zeros_like(parameter.value);
}

}  // namespace

void OptimizerOptions::describe(Options& options) {
  options.add("type", type, "muon updates the hidden matrices with Muon, and the rest with AdamW")
      .one_of({"adamw", "muon"});
  options.add("lr", lr, "peak learning rate").above(0);
  options.add("weight_decay", weight_decay, "decoupled weight decay").at_least(0);
  options.add("grad_clip_norm", grad_clip_norm, "largest gradient norm; 0 is none").at_least(0);
  options.add("betas", betas, "decay of AdamW's two moments").at_least(0).at_most(0.999999);
  options.add("eps", eps, "AdamW's epsilon").above(0);
}

Optimizer::Optimizer(const ParameterSet& parameters, OptimizerOptions options)
    : options_(std::move(options)) {
  for (std::size_t position = 0; position < parameters.all().size(); ++position) {
    const Parameter& parameter = parameters.all()[position];
    if (!parameter.trainable) continue;
    if (parameters.is_constant()) fail("A policy that was loaded for inference cannot be trained.");
    const bool uses_muon = options_.type == "muon" && parameter.hidden;
    slots_.push_back({.parameter = &parameter,
                      .key = fmt::format("state/{}/", position),
                      .mean = at::zeros_like(parameter.value),
                      .mean_square = uses_muon ? at::Tensor() : at::zeros_like(parameter.value)});
  }
}

double Optimizer::gradient_norm() const {
  std::vector<at::Tensor> gradients;
  gradients.reserve(slots_.size());
  for (const Slot& slot : slots_) gradients.push_back(slot.parameter->value.grad());
  return std::sqrt(kernels::squared_norm(gradients));
}

void Optimizer::update_with_muon(const Slot& slot, double lr, double clip) const {
  const at::Tensor& value = slot.parameter->value;
  const at::Tensor gradient = gradient_of(*slot.parameter) * clip;
  slot.mean.lerp_(gradient, 1 - kMuonMomentum);
  const at::Tensor direction = kernels::orthogonalize(gradient.lerp(slot.mean, kMuonMomentum));
  // This gives the step AdamW's usual root mean square of 0.2 (Liu et al., 2025).
  const double scale = 0.2 * std::sqrt(static_cast<double>(std::max(value.size(0), value.size(1))));
  value.mul_(1 - (lr * options_.weight_decay)).sub_(direction, lr * scale);
}

void Optimizer::update(double lr, double gradient_norm) {
  const double limit = options_.grad_clip_norm;
  const kernels::AdamWStep adamw{
      .lr = lr,
      .beta1 = options_.betas[0],
      .beta2 = options_.betas[1],
      .eps = options_.eps,
      .weight_decay = options_.weight_decay,
      .grad_scale = limit > 0 ? std::min(1.0, limit / (gradient_norm + 1e-6)) : 1,
      .step = ++steps_};
  const auto update_slot = [&](const Slot& slot) {
    const at::NoGradGuard no_gradients;
    const Parameter& parameter = *slot.parameter;
    if (slot.mean_square.defined()) {
      kernels::adamw_update(parameter.value, gradient_of(parameter), slot.mean, slot.mean_square,
                            adamw);
    } else {
      update_with_muon(slot, lr, adamw.grad_scale);
    }
    parameter.value.mutable_grad().reset();
  };

  std::vector<const Slot*> small;
  for (const Slot& slot : slots_) {
    if (slot.mean.is_cpu() && slot.mean.numel() < kSmallParameter) {
      small.push_back(&slot);
    } else {
      update_slot(slot);
    }
  }
  std::atomic<std::size_t> next = 0;
  at::parallel_for(0, at::get_num_threads(), 1, [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
    for (std::size_t i = next++; i < small.size(); i = next++) update_slot(*small[i]);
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
  const at::Tensor steps = at::full({}, steps_, at::kFloat);
  for (const Slot& slot : slots_) tensors[slot.key + "step"] = steps;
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
  steps_ = static_cast<std::int64_t>(file.read(slots_.front().key + "step").item<double>());
}

}  // namespace sinew
