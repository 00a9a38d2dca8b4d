#include "train/weight_average.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/versioned.h"
#include "device/ranges.h"
#include "device/wide.h"
#include "formats/safetensors.h"
#include "train/checkpoint_record.h"

namespace sinew {
namespace {

constexpr const char* kAverageFile = "ema.json";
constexpr int kAverageVersion = 1;

class AveragedHook final : public Hook {
 public:
  AveragedHook(WeightAverage& average, std::unique_ptr<Hook> inner, std::string suffix)
      : average_(&average), inner_(std::move(inner)), suffix_(std::move(suffix)) {}

  // At the start of a run the two are equal, and a second figure would say nothing.
  void on_start(std::int64_t steps_done) override {
    if (suffix_.empty()) inner_->on_start(steps_done);
  }

  void after_step(StepReport& report) override {
    const bool swaps = reads_weights(report);
    StepReport own = report;
    own.measurements.clear();
    if (swaps) average_->swap();
    inner_->after_step(own);
    if (swaps) average_->swap();
    for (const auto& [name, value] : own.measurements) {
      // "eval_loss/DATASET" becomes "eval_loss_ema/DATASET".
      std::string marked = name;
      marked.insert(std::min(name.find('/'), name.size()), suffix_);
      report.measurements[marked] = value;
    }
  }

  [[nodiscard]] bool reads_weights(const StepReport& report) const override {
    return inner_->reads_weights(report);
  }

  void on_interrupt(const StepReport& report) override { inner_->on_interrupt(report); }

 private:
  WeightAverage* average_;
  std::unique_ptr<Hook> inner_;
  std::string suffix_;
};

}  // namespace

void EmaOptions::describe(Options& options) {
  options.add("enable", enable,
              "also keep a moving average of the weights; --ema.decay implies it");
  options.add("decay", decay, "a constant decay, such as openpi's 0.99, in place of the warm-up")
      .at_least(0)
      .at_most(1);
  options.add("update_after_step", update_after_step, "steps for which it only copies the weights")
      .at_least(0);
  options.add("inv_gamma", inv_gamma, "the warm-up is 1 - (1 + step / inv_gamma)^-power").above(0);
  options.add("power", power, "the warm-up's exponent").above(0);
  options.add("min_decay", min_decay, "the warm-up's floor").at_least(0).at_most(1);
  options.add("max_decay", max_decay, "the warm-up's ceiling").at_least(0).at_most(1);
  options.add("use_for_eval", use_for_eval, "roll out the average, and log its eval_loss_ema");
}

void EmaOptions::check() const {
  const EmaOptions usual;
  if (min_decay > max_decay) {
    fail_usage("--ema.min_decay is {}, above --ema.max_decay of {}.", min_decay, max_decay);
  }
  if (decay && (min_decay != usual.min_decay || max_decay != usual.max_decay)) {
    fail_usage("--ema.decay is a constant. Leave out either it or --ema.min_decay and max_decay.");
  }
}

WeightAverage::WeightAverage(Trainee& trainee, const EmaOptions& options)
    : trainee_(&trainee),
      options_(options),
      updates_(at::zeros({}, at::TensorOptions(trainee.device()).dtype(at::kLong))) {
  for (const auto& [name, stored] : trainee.policy().weight_file().tensors) {
    if (stored.parameter == nullptr || !stored.parameter->trainable) continue;
    if (tensors_.contains(stored.parameter)) continue;
    const at::Tensor weights = trainee.sharding().piece(*stored.parameter).values;
    tensors_[stored.parameter] = {.weights = weights, .average = weights.clone()};
  }
  trainee.after_update([this](const at::Tensor& skip) { update(skip); });
}

void WeightAverage::update(const at::Tensor& skip) {
  const ProfileRange range(phase::kOptimizer);
  const at::NoGradGuard no_gradients;
  const at::Tensor age =
      (updates_ - options_.update_after_step).clamp_min(0).to(wide_type(skip.device()));
  const at::Tensor decay = (1 - (1 + (age / options_.inv_gamma)).pow(-options_.power))
                               .clamp(options_.decay.value_or(options_.min_decay),
                                      options_.decay.value_or(options_.max_decay))
                               .masked_fill(age == 0, 0);
  const at::Tensor share = (1 - decay).masked_fill(skip, 0).to(at::kFloat);
  updates_ = updates_ + (~skip).to(at::kLong);
  for (const auto& [parameter, tensor] : tensors_) {
    // Only the form with a number is vectorised on the CPU.
    if (share.is_cpu()) {
      tensor.average.lerp_(tensor.weights, share.item<float>());
    } else {
      tensor.average.lerp_(tensor.weights, share);
    }
  }
}

Piece WeightAverage::piece(const Parameter& parameter) const {
  Piece piece = trainee_->sharding().piece(parameter);
  if (const auto found = tensors_.find(&parameter); found != tensors_.end()) {
    piece.values = found->second.average;
  }
  return piece;
}

void WeightAverage::swap() {
  constexpr std::int64_t kValuesAtOnce = 1 << 22;
  const at::NoGradGuard no_gradients;
  for (const auto& [parameter, tensor] : tensors_) {
    for (std::int64_t i = 0; i < tensor.weights.numel(); i += kValuesAtOnce) {
      const at::Tensor weights = tensor.weights.slice(0, i, i + kValuesAtOnce);
      const at::Tensor average = tensor.average.slice(0, i, i + kValuesAtOnce);
      const at::Tensor held = weights.clone();
      weights.copy_(average);
      average.copy_(held);
    }
  }
  trainee_->sharding().publish_weights();
}

std::unique_ptr<Hook> WeightAverage::apply_to(std::unique_ptr<Hook> hook, std::string suffix) {
  return std::make_unique<AveragedHook>(*this, std::move(hook), std::move(suffix));
}

void WeightAverage::save_progress(const fs::path& state_folder) const {
  write_json(state_folder / kAverageFile,
             {{"version", kAverageVersion}, {"updates", updates_.item<std::int64_t>()}});
}

void WeightAverage::load(const fs::path& checkpoint) {
  if (!fs::exists(checkpoint / kAveragedPolicyFolder)) {
    log::warn("{} holds no average of the weights, so one starts here.", checkpoint);
    return;
  }
  const WeightFile layout = trainee_->policy().weight_file();
  const SafetensorsFile file(checkpoint / kAveragedPolicyFolder / layout.name);
  for (const auto& [name, stored] : layout.tensors) {
    if (!tensors_.contains(stored.parameter)) continue;
    const Piece own = piece(*stored.parameter);
    file.read_part(name, stored.shape, own.begin, own.values);
  }
  // LeRobot has the count in a pickle, and makes one update a step.
  std::int64_t updates = trainee_->position().step;
  if (const fs::path path = checkpoint / kStateFolder / kAverageFile; fs::exists(path)) {
    updates = json_get<std::uint32_t>(read_versioned_json(path, kAverageVersion), "updates",
                                      path.string());
  }
  updates_ = at::full_like(updates_, updates);
}

}  // namespace sinew
