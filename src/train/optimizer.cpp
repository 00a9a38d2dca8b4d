#include "train/optimizer.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>

#include "base/speedups.h"
#include "device/wide.h"
#include "formats/safetensors.h"
#include "kernels/fast_path.h"
#include "kernels/optimizer.h"
#include "parallel/world.h"

namespace sinew {
namespace {

/// Below this many values, one thread per parameter beats all threads on each.
constexpr std::int64_t kSmallParameter = 1 << 17;

std::int64_t number_in_file(const Parameter& parameter, std::size_t by_order, bool uses_groups) {
  if (!parameter.position) return static_cast<std::int64_t>(by_order);
  return uses_groups ? parameter.position->in_groups : parameter.position->in_one_list;
}

/// In the order in which PyTorch's optimizer numbers them.
std::vector<const Parameter*> by_position(const ParameterSet& parameters, bool uses_groups) {
  std::vector<const Parameter*> ordered;
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.is_buffer) ordered.push_back(&parameter);
  }
  if (uses_groups) std::ranges::stable_sort(ordered, {}, &Parameter::group);
  return ordered;
}

/// What is too large for a card's float32 becomes infinite, as its own sums would.
at::Tensor wide_scalar(double value, c10::Device device) {
  return at::full({}, value, at::kDouble).to(wide_type(device)).to(device);
}

}  // namespace

void OptimizerOptions::describe(Options& options) {
  options.add("type", type, "muon updates the hidden matrices with Muon, and the rest with AdamW")
      .one_of({"adamw", "adam", "muon"});
  options.add("lr", lr, "peak learning rate").above(0);
  options.add("weight_decay", weight_decay, "decoupled; under adam it is L2, and by default 0")
      .at_least(0);
  options.add("grad_clip_norm", grad_clip_norm, "largest gradient norm; 0 is none").at_least(0);
  options.add("betas", betas, "decay of AdamW's two moments").at_least(0).at_most(0.999999);
  options.add("eps", eps, "AdamW's epsilon").above(0);
}

at::Tensor Optimizer::Slot::gradient() const {
  return value.grad().defined() ? value.grad() : at::zeros_like(value);
}

// This gives the step AdamW's usual root mean square of 0.2 (Liu et al., 2025).
double Optimizer::Slot::muon_scale() const {
  return 0.2 * std::sqrt(static_cast<double>(std::max(parameter->shape[0], parameter->shape[1])));
}

Optimizer::Optimizer(const ParameterSet& parameters, OptimizerOptions options)
    : options_(std::move(options)),
      device_(parameters.placement().device),
      sharding_(dynamic_cast<const Sharding*>(parameters.peers())) {
  if (sharding_ != nullptr && sharding_->is_idle()) sharding_ = nullptr;
  const std::vector<const Parameter*> ordered = by_position(parameters, options_.uses_groups);
  for (std::size_t position = 0; position < ordered.size(); ++position) {
    const Parameter& parameter = *ordered[position];
    if (!parameter.trainable) continue;
    if (parameters.is_constant()) fail("A policy that was loaded for inference cannot be trained.");
    const bool uses_muon = options_.type == "muon" && parameter.hidden;
    const at::Tensor value =
        sharding_ != nullptr ? sharding_->updated_tensor(parameter) : parameter.value;
    slots_.push_back(
        {.parameter = &parameter,
         .value = value,
         .key = fmt::format("state/{}/", number_in_file(parameter, position, options_.uses_groups)),
         .mean = at::zeros_like(value),
         .mean_square = uses_muon ? at::Tensor() : at::zeros_like(value),
         .lr_scale = options_.uses_groups ? parameter.lr_scale : 1});
  }
  if (!device_.is_cpu() && enabled(Speedup::kFusedOptimizer) &&
      applies(Speedup::kFusedOptimizer, kernels::has_fused_adam(device_, options_.type != "adam"),
              "the card's fused AdamW did not match the plain one in a probe")) {
    card_steps_ = at::zeros(std::ssize(slots_), scalar_options().dtype(at::kFloat));
  }
}

at::TensorOptions Optimizer::scalar_options() const {
  return at::TensorOptions(device_).dtype(wide_type(device_));
}

void Optimizer::clear_gradients() const {
  for (const Slot& slot : slots_) slot.value.mutable_grad().reset();
}

double Optimizer::gradient_norm() const { return queue_gradient_norm().item<double>(); }

// Each rank measures its own part, also under ddp, so all clip by the very same number.
at::Tensor Optimizer::queue_gradient_norm() const {
  std::vector<at::Tensor> gradients;
  if (sharding_ != nullptr) {
    gradients = sharding_->own_gradients();
  } else {
    for (const Slot& slot : slots_) {
      if (slot.value.grad().defined()) gradients.push_back(slot.value.grad());
    }
  }
  const at::Tensor squared = card_steps_.defined() && !gradients.empty()
                                 ? at::stack(at::_foreach_norm(gradients)).square().sum()
                                 : wide_scalar(kernels::squared_norm(gradients), device_);
  if (sharding_ != nullptr) world().all_reduce(squared.view(1)).wait();
  return squared.sqrt();
}

Optimizer::MuonStep Optimizer::muon_on_host(double lr, double clip) const {
  return {.look_ahead =
              [clip](const Slot& slot) {
                const at::Tensor gradient = slot.gradient() * clip;
                return gradient.lerp(slot.mean.lerp_(gradient, 1 - kMuonMomentum), kMuonMomentum);
              },
          .descend =
              [this, lr](const Slot& slot, const at::Tensor& direction) {
                const double rate = lr * slot.lr_scale;
                slot.value.mul_(1 - (rate * options_.weight_decay))
                    .sub_(direction, rate * slot.muon_scale());
              }};
}

// A rank orthogonalizes only the matrices that it has a piece of, so the ranks share that work.
void Optimizer::update_pieces_with_muon(const MuonStep& muon) const {
  const at::NoGradGuard no_gradients;
  std::vector<const Slot*> slots;
  std::vector<const Parameter*> parameters;
  for (const Slot& slot : slots_) {
    if (!slot.uses_muon() || slot.is_whole()) continue;
    slots.push_back(&slot);
    parameters.push_back(slot.parameter);
  }
  if (slots.empty()) return;
  sharding_->gather_each(
      parameters, [&](std::size_t i) { return muon.look_ahead(*slots[i]); },
      [&](std::size_t i, const at::Tensor& whole) {
        const Piece piece = sharding_->piece(*parameters[i]);
        muon.descend(*slots[i], kernels::orthogonalize(whole).reshape(-1).narrow(
                                    0, piece.begin, piece.values.numel()));
      });
}

void Optimizer::update_slot(Slot& slot, double lr, double clip) const {
  const at::NoGradGuard no_gradients;
  ++slot.steps;
  if (slot.value.numel() > 0 && !slot.uses_muon()) {
    const bool is_decoupled = options_.type != "adam";
    kernels::adamw_update(slot.value, slot.gradient(), slot.mean, slot.mean_square,
                          {.lr = lr * slot.lr_scale,
                           .beta1 = options_.betas[0],
                           .beta2 = options_.betas[1],
                           .eps = options_.eps,
                           .weight_decay = is_decoupled ? options_.weight_decay : 0,
                           .grad_scale = clip,
                           .step = slot.steps,
                           .l2_decay = is_decoupled ? 0 : options_.weight_decay});
  } else if (slot.uses_muon() && slot.is_whole() && device_.is_cpu()) {
    const MuonStep muon = muon_on_host(lr, clip);
    muon.descend(slot, kernels::orthogonalize(muon.look_ahead(slot)));
  }
  slot.value.mutable_grad().reset();
}

void Optimizer::update(double lr, double gradient_norm) {
  queue_update(lr, {.scale = at::ones({}, scalar_options()),
                    .norm = wide_scalar(gradient_norm, device_),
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
  update_pieces_with_muon(muon_on_host(lr, clip));
  if (!device_.is_cpu()) update_whole_with_muon(muon_on_host(lr, clip));
  std::vector<Slot*> small;
  for (Slot& slot : slots_) {
    if (slot.mean.is_cpu() && slot.mean.numel() < kSmallParameter) {
      small.push_back(&slot);
    } else {
      update_slot(slot, lr, clip);
    }
  }
  kernels::for_each_in_turn(std::ssize(small), at::get_num_threads(),
                            [&](std::int64_t i) { update_slot(*small[i], lr, clip); });
}

NamedTensors Optimizer::moments() const {
  NamedTensors tensors;
  for (const Piece& piece : pieces()) {
    if (!piece.is_replicated) fail("A sharded optimizer is saved and loaded by its pieces.");
    tensors[piece.name] = piece.values.view(piece.shape);
  }
  return tensors;
}

std::vector<Piece> Optimizer::pieces() const {
  std::vector<Piece> all;
  for (const Slot& slot : slots_) {
    Piece piece =
        slot.is_whole() ? Piece{.shape = slot.parameter->shape} : sharding_->piece(*slot.parameter);
    const auto add = [&](const char* name, const at::Tensor& moment) {
      piece.name = slot.key + name;
      piece.values = moment.view(-1);
      all.push_back(piece);
    };
    add(slot.uses_muon() ? "momentum_buffer" : "exp_avg", slot.mean);
    if (!slot.uses_muon()) add("exp_avg_sq", slot.mean_square);
  }
  return all;
}

std::map<std::string, std::int64_t> Optimizer::step_counts() const {
  const at::Tensor counted = card_steps_.defined() ? card_steps_.cpu() : at::Tensor();
  std::map<std::string, std::int64_t> counts;
  for (std::int64_t i = 0; i < std::ssize(slots_); ++i) {
    counts[slots_[i].key + "step"] =
        counted.defined() ? counted[i].item<std::int64_t>() : slots_[i].steps;
  }
  return counts;
}

void Optimizer::set_step_counts(const std::map<std::string, std::int64_t>& counts) {
  std::vector<std::int64_t> in_order;
  for (Slot& slot : slots_) {
    slot.steps = counts.at(slot.key + "step");
    in_order.push_back(slot.steps);
  }
  if (card_steps_.defined()) card_steps_.copy_(at::tensor(in_order));
}

void Optimizer::save(const fs::path& path) const {
  NamedTensors tensors = moments();
  for (const auto& [name, count] : step_counts()) tensors[name] = at::full({}, count, at::kFloat);
  write_safetensors(path, tensors);
}

void Optimizer::load(const fs::path& path) {
  const SafetensorsFile file(path);
  for (const Piece& piece : pieces()) {
    if (!file.entries().contains(piece.name)) {
      fail(
          "{} lacks {}, so it belongs to a run with another optimizer or other frozen parts. Keep "
          "those when resuming, or start a new run with --policy.path.",
          path, piece.name);
    }
    file.read_part(piece.name, piece.shape, piece.begin, piece.values);
  }
  std::map<std::string, std::int64_t> counts = step_counts();
  for (auto& [name, count] : counts) count = std::llround(file.read(name).item<double>());
  set_step_counts(counts);
}

}  // namespace sinew
