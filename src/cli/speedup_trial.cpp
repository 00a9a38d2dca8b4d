#include "cli/speedup_trial.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <malloc.h>

#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <fstream>

#include "base/progress.h"
#include "base/speedup_record.h"
#include "base/system.h"
#include "cli/memory_check.h"
#include "cli/ranks.h"
#include "cli/speedup_scope.h"
#include "cli/training_setup.h"
#include "parallel/world.h"
#include "policies/inputs.h"

namespace sinew {
namespace {

/// How far a device's memory rises above what earlier trials have left in the process.
class MemoryRise {
 public:
  explicit MemoryRise(c10::Device device)
      : device_(device), is_known_(!world().any(!restart_peak())), before_(peak()) {}

  /// Forgets the peak so far. False if that cannot be done.
  bool restart_peak() {
    if (Card* card = card_of(device_)) return card->restart_peak();
    malloc_trim(0);
    std::ofstream control("/proc/self/clear_refs");
    return !(control << "5" << std::flush).fail();
  }

  /// Of all ranks.
  [[nodiscard]] std::optional<std::int64_t> highest() const {
    if (!is_known_) return std::nullopt;
    std::int64_t highest = 0;
    for (const std::string& rise : world().exchange(std::to_string(peak() - before_))) {
      highest = std::max<std::int64_t>(highest, std::stoll(rise));
    }
    return highest;
  }

 private:
  [[nodiscard]] std::int64_t peak() const {
    const Card* card = card_of(device_);
    return card != nullptr ? card->peak_bytes() : peak_memory_bytes();
  }

  c10::Device device_;
  bool is_known_;
  std::int64_t before_;
};

/// The change follows from a value's index, so ranks that hold the same value agree.
void nudge_weights(Sharding& sharding) {
  constexpr std::int64_t kNudgedAtOnce = std::int64_t{1} << 20U;
  for (const Piece& piece : sharding.pieces()) {
    if (piece.values.scalar_type() != at::kFloat) continue;
    std::int64_t index = piece.begin;
    for (const at::Tensor& part : piece.values.split(kNudgedAtOnce)) {
      const at::Tensor wave = at::arange(index, index + part.numel(), at::kDouble).square().sin();
      part.mul_(to_device((1 + (wave * 0x1p-14)).to(at::kFloat), part.device()));
      index += part.numel();
    }
  }
  sharding.publish_weights();
}

fs::path make_scratch_folder() {
  std::string name = fs::temp_directory_path() / "sinew-verify-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_to_write(name, errno);
  return name;
}

enum class Sketched : std::uint8_t { kWeights, kGradients };

/// Of what is trained. It is not yet joined with the other ranks'.
Sketch sketch_own(Policy& policy, const Sharding& sharding, Sketched what) {
  Sketch sketch;
  for (const Parameter& parameter : policy.parameters().all()) {
    if (!parameter.trainable || !parameter.value.defined()) continue;
    const Piece piece = sharding.piece(parameter);
    at::Tensor values;
    if (!piece.is_replicated || world().is_leader()) {
      values =
          what == Sketched::kWeights ? piece.values : sharding.updated_tensor(parameter).grad();
    }
    sketch.add(piece.name, piece.begin, values);
  }
  return sketch;
}

std::vector<Batch> read_step(Loader& loader, const TrainingSetup& setup) {
  std::vector<Batch> batches(setup.division.passes());
  for (Batch& batch : batches) batch = loader.next();
  return batches;
}

void fill_caches(const TrainingSetup& setup, Policy& policy, std::int64_t steps) {
  Loader loader(*setup.dataset, setup.split.train, setup.loading);
  Sharding::of(policy.parameters()).run_apart([&] {
    const at::NoGradGuard no_gradients;
    for (std::int64_t step = 0; step < steps; ++step) {
      for (const Batch& batch : read_step(loader, setup)) {
        if (batch.size() == 0 || !notes_on(Speedup::kFeatureCache).is_applied) continue;
        std::vector<Random> streams = sample_streams(0, "filling caches", 0, batch.size());
        static_cast<void>(policy.loss(batch, streams));
      }
    }
  });
}

void train_and_measure(TrainingSetup& setup, Policy& policy, std::int64_t timed_steps,
                       Trial& trial) {
  // During a warm-up, an update could be smaller than the weights' last bit.
  Recipe recipe = setup.options.recipe;
  recipe.schedule.type = "none";
  Learner learner(policy, recipe, setup.options.steps, setup.options.seed);
  Loader loader(*setup.dataset, setup.split.train, setup.loading);

  trial.weights_before = sketch_own(policy, learner.sharding(), Sketched::kWeights);
  bool is_compared = true;
  learner.before_update([&] {
    if (is_compared) trial.gradients = sketch_own(policy, learner.sharding(), Sketched::kGradients);
  });
  // The learner fails if the loss scale runs out.
  while (is_compared) {
    const StepFigures figures = learner.step(read_step(loader, setup));
    trial.loss = figures.loss;
    is_compared = !std::isfinite(figures.grad_norm);
  }
  trial.compared_step = learner.position().step;
  trial.weights_after = sketch_own(policy, learner.sharding(), Sketched::kWeights);
  for (Sketch* sketch : {&trial.gradients, &trial.weights_before, &trial.weights_after}) {
    sketch->join_ranks(world());
  }

  for (std::int64_t step = 0; step < timed_steps; ++step) {
    const Stopwatch clock;
    learner.step(read_step(loader, setup));
    synchronize(learner.device());
    trial.step_s.push_back(clock.seconds());
  }
}

std::string describe_subject(const TrainingSetup& setup, Policy& policy) {
  const Placement& placement = policy.parameters().placement();
  const Card* card = card_of(placement.device);
  return fmt::format(
      "{} in {} on {}, {} thread{}{}, global batch {}", policy.spec().type,
      name_of(placement.precision), card != nullptr ? card->properties().name : cpu_name(),
      thread_count(), thread_count() == 1 ? "" : "s",
      world().size() == 1 ? ""
                          : fmt::format(", {} ranks ({})", world().size(), setup.options.parallel),
      setup.division.global_size);
}

}  // namespace

FinishedTrial run_trial(TrainOptions options, const TrialSettings& settings) {
  options.runtime.opt = settings.choice;
  inherit_speedups(options.runtime.opt);
  if (settings.precision) options.runtime.precision = name_of(*settings.precision);
  start_runtime(options.runtime);
  options.env_eval_freq = 0;
  options.ema = {};
  options.memory.estimate_only = false;
  // What earlier runs have cached would hide both the time and any error of the frozen layers.
  const fs::path scratch = options.feature_cache.dir = make_scratch_folder();
  const auto remove_scratch = c10::make_scope_exit([&scratch] {
    std::error_code ignored;
    fs::remove_all(scratch, ignored);
  });

  MemoryRise memory(find_device(options.policy.device));
  TrainingSetup setup(std::move(options));
  rule_out_for_training(setup.options, &setup.plan->spec());
  static_cast<void>(check_training_memory(setup, 1 + settings.timed_steps));
  require_same_inputs(setup);
  const std::unique_ptr<Policy> policy = setup.build_policy(*setup.plan);
  if (settings.is_nudged) nudge_weights(Sharding::of(policy->parameters()));
  setup.choose_recipe(*policy);
  setup.offer_feature_cache(*policy);
  if (settings.is_warm) fill_caches(setup, *policy, 1 + settings.timed_steps);

  FinishedTrial trial;
  trial.precision = policy->parameters().placement().precision;
  trial.subject = describe_subject(setup, *policy);
  memory.restart_peak();
  train_and_measure(setup, *policy, settings.timed_steps, trial);
  trial.peak_bytes = memory.highest();
  for (const Speedup speedup : all_speedups()) {
    const auto i = static_cast<std::size_t>(speedup);
    trial.is_ruled_out.at(i) = !why_ruled_out(speedup).empty();
    if (!world().any(notes_on(speedup).is_applied))
      trial.obstacles.at(i) = why_not_applied(speedup);
  }
  return trial;
}

}  // namespace sinew
