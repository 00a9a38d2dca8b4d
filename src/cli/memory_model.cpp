#include "cli/memory_model.h"

#include <algorithm>

#include "data/augmentation.h"
#include "data/frame_cache.h"
#include "device/runtime.h"
#include "device/tensor_heap.h"
#include "layers/precision.h"

namespace sinew {
namespace {

/// The frame cache takes a video's frames in whole groups, and LeRobot's are this long.
constexpr std::int64_t kFramesPerKeyFrame = 2;

/// Measured: the code that training has yet to touch, and a thread's stack and scratch space.
constexpr std::int64_t kLaterProgramBytes = 16'000'000;
constexpr std::int64_t kBytesPerThread = 6'000'000;

/// Zeros, with the longest instruction.
Batch blank_batch(const TrainingSetup& setup, std::int64_t size) {
  Batch batch = setup.dataset->allocate(size, setup.loading.sample);
  for (auto& [name, tensor] : batch.tensors) {
    if (tensor.scalar_type() == at::kDouble) tensor = tensor.to(at::kFloat);
  }
  const std::vector<std::string>& tasks = setup.dataset->info().tasks;
  const auto length = [](const std::string& task) { return task.size(); };
  if (!tasks.empty()) batch.task.assign(size, std::ranges::max(tasks, {}, length));
  return batch;
}

std::int64_t frames_in_use(const TrainingSetup& setup) {
  std::int64_t frames = 0;
  for (const auto* episodes : {&setup.split.train, &setup.split.held_out}) {
    for (const std::int64_t index : *episodes)
      frames += setup.dataset->info().episode(index).length;
  }
  return frames;
}

/// Muon keeps one moment of the hidden matrices.
double moments_per_value(const ParameterSet& parameters, std::string_view optimizer) {
  double trained = 0;
  double moments = 0;
  for (const Parameter& parameter : parameters.all()) {
    if (!parameter.trainable) continue;
    const auto size = static_cast<double>(parameter.size());
    trained += size;
    moments += optimizer == "muon" && parameter.hidden ? size : 2 * size;
  }
  return moments / std::max(trained, 1.0);
}

/// What a cache holds once `reads` frames have been drawn from `frames`.
std::int64_t filled_bytes(const Rehearsal::Cached& cache, std::int64_t frames, double reads) {
  const double seen = std::min(static_cast<double>(frames), reads);
  return static_cast<std::int64_t>(
      std::min(static_cast<double>(cache.budget_bytes), seen * static_cast<double>(cache.bytes)));
}

}  // namespace

MemoryModel::MemoryModel(const TrainingSetup& setup, const PolicyOptions& policy,
                         std::optional<Precision> precision, std::int64_t steps)
    : setup_(&setup),
      steps_(steps),
      program_bytes_(resident_bytes() + kLaterProgramBytes + (kBytesPerThread * thread_count())),
      plan_(setup.plan_for(policy)),
      parameters_(&plan_->parameters()) {
  place_in_precision(*parameters_, WeightUse::kTraining);
  placement_ = parameters_->placement();
  if (precision) {
    placement_.precision = choose_precision(precision, Arithmetic::of(placement_.device),
                                            *parameters_, WeightUse::kTraining)
                               .precision;
  }
}

void MemoryModel::build() {
  rehearsal_.emplace(/*is_for_card=*/!placement_.device.is_cpu());
  parameters_->place({.precision = placement_.precision});
  policy_ = plan_->build_hollow();
  for (const Allocation& allocation : Rehearsal::take_allocations()) {
    if (allocation.released == Allocation::kNever) loaded_bytes_ += allocation.bytes;
  }
  if (Augmentation(setup_->options.dataset.image_transforms).is_active()) return;
  policy_->cache_features(setup_->options.feature_cache, frames_in_use(*setup_));
}

HeldBytes MemoryModel::held(ParallelMode mode, std::int64_t ranks) const {
  const Placement rehearsed = parameters_->placement();
  parameters_->place(placement_);
  const HeldBytes bytes = held_bytes(*parameters_, {.mode = mode}, static_cast<int>(ranks));
  parameters_->place(rehearsed);
  return bytes;
}

StepSetting MemoryModel::setting(const StepChoice& choice) const {
  const TrainOptions& options = setup_->options;
  const bool knows_preset = options.use_policy_training_preset && policy_;
  return {
      .held = held(choice.mode, choice.division.ranks),
      .moments = moments_per_value(*parameters_, knows_preset ? policy_->training_preset().optimizer
                                                              : options.recipe.optimizer.type),
      .has_ema = options.ema.is_on(),
      .accumulates = choice.division.passes() > 1};
}

const PassTrace& MemoryModel::trace(std::int64_t batch_size, std::int64_t stride) {
  if (!policy_) build();
  const std::pair key(batch_size, stride);
  if (!traces_.contains(key)) {
    parameters_->block_set().recompute_every(stride);
    const PassTrace& made = traces_[key] = trace_pass(*policy_, blank_batch(*setup_, batch_size));
    lasting_bytes_ += made.lasting_bytes;
    if (made.cached.bytes > 0) cached_ = made.cached;
  }
  return traces_[key];
}

void MemoryModel::add_host_parts(const PassTrace& trace, const StepChoice& choice,
                                 MemoryEstimate& estimate) const {
  const BatchDivision& division = choice.division;
  const DatasetInfo& info = setup_->dataset->info();
  const SampleSpec& sample = setup_->loading.sample;
  const std::int64_t frames = frames_in_use(*setup_);
  Rehearsal::Cached pictures{.budget_bytes = frame_cache_budget(setup_->options.dataset.cache_mb)};
  std::int64_t group = 1;
  for (const std::string& name : sample.features) {
    const Feature& feature = info.feature(name);
    if (feature.is_camera()) pictures.bytes += feature.value_count();
    if (feature.dtype == "video") group = kFramesPerKeyFrame;
  }
  const double samples = static_cast<double>(steps_) * static_cast<double>(division.global_size) /
                         static_cast<double>(division.ranks);
  const auto decoded =
      static_cast<double>(std::max<std::int64_t>(sample.history_steps, 1) + group - 1);
  // How much of its allowance the heap takes depends on the sizes that it is asked for.
  estimate.heap_slack = static_cast<std::int64_t>(TensorHeap::most_slack(estimate.total()) / 2);
  estimate.caches =
      filled_bytes(pictures, frames, samples * decoded) + filled_bytes(cached_, frames, samples);
  // A step's batches are all read before it, and the loader is two ahead.
  estimate.batches = trace.batch_bytes * (division.passes() + 2);
  estimate.program = program_bytes_;
}

MemoryEstimate MemoryModel::lower_bound(const StepChoice& choice) const {
  MemoryEstimate bound = estimate_step({}, setting(choice));
  if (placement_.device.is_cpu()) bound.program = program_bytes_;
  return bound;
}

MemoryEstimate MemoryModel::estimate(const StepChoice& choice) {
  const PassTrace& pass = trace(choice.division.shares(0).front().size, choice.stride);
  MemoryEstimate estimate = estimate_step(pass, setting(choice));
  // `held_bytes` knows of rounded copies, but not of others such as packed filters.
  const std::int64_t unforeseen =
      loaded_bytes_ + lasting_bytes_ - held(ParallelMode::kDdp, 1).weights;
  estimate.weights += std::max<std::int64_t>(unforeseen, 0);
  if (placement_.device.is_cpu()) add_host_parts(pass, choice, estimate);
  return estimate;
}

}  // namespace sinew
