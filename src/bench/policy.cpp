#include "bench/policy.h"

#include <ATen/ATen.h>

#include <functional>
#include <memory>
#include <vector>

#include "base/log.h"
#include "base/progress.h"
#include "base/speedups.h"
#include "base/system.h"
#include "bench/decoding.h"
#include "device/card.h"
#include "device/graph_cache.h"
#include "device/runtime.h"
#include "device/tensor_heap.h"
#include "device/transfer.h"
#include "kernels/simd/loops.h"
#include "kernels/work.h"
#include "layers/parameters.h"
#include "policies/feature_cache.h"
#include "policies/inputs.h"
#include "train/learner.h"

namespace sinew {
namespace {

std::vector<std::string> disabled_speedups() {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < kSpeedupCount; ++i) {
    if (!enabled(static_cast<Speedup>(i))) names.emplace_back(speedup_catalogue()[i].name);
  }
  return names;
}

struct TimedWork {
  std::function<void()> run;
  /// If set, gives further figures after the timed runs.
  std::function<Json()> figures;
};

/// Gives the work to time, for a policy and a batch that outlive it.
using PrepareWork = std::function<TimedWork(Policy&, const Batch&)>;

struct PolicyTiming {
  Json figures;
  Placement placement;
};

PolicyTiming time_policy(const PolicyBenchOptions& options, PolicyUse use,
                         const PrepareWork& prepare) {
  const Workload workload = make_workload(options.workload, use);
  // As in `sinew train`.
  if (use == PolicyUse::kTraining && workload.plan->parameters().placement().device.is_cpu()) {
    use_tensor_heap();
  }
  const Stopwatch loading;
  const std::unique_ptr<Policy> policy = workload.plan->build(use, options.workload.seed);
  const Placement placement = policy->parameters().placement();
  synchronize(placement.device);
  const double load_s = loading.seconds();
  const TimedWork work = prepare(*policy, workload.batch);

  log::info("Timing {} on inputs from {}", policy->spec().type, workload.source);
  const bool is_one_graph = use == PolicyUse::kInference && policy->spec().type != openvla::kType;
  std::int64_t flops = 0;
  const std::vector<double> times_ms = time_runs(options.timing, [&] {
    const std::int64_t before = kernels::requested_flops();
    work.run();
    synchronize(placement.device);
    // A replayed graph asks for no product: its count is that of the call which recorded it, and
    // that asked twice, as it rehearsed first.
    const int passes = is_one_graph && replays_graphs(placement.device) ? 2 : 1;
    if (const auto asked = kernels::requested_flops() - before; asked > 0) flops = asked / passes;
  });
  const double median_ms = median_of_sorted(times_ms);
  const auto weight_bytes = policy->parameters().bytes_needed(WeightUse::kInference);
  const kernels::simd::Loops* loops = kernels::simd::loops();
  const Card* card = card_of(placement.device);
  Json figures{{"policy", policy->spec().type},
               {"device", card != nullptr ? card->properties().name : "cpu"},
               {"precision", name_of(placement.precision)},
               {"inputs", workload.source},
               {"batch_size", workload.batch.size()},
               {"speedups_off", disabled_speedups()},
               {"cpu", cpu_name()},
               {"instruction_set", loops == nullptr ? Json() : Json(loops->name)},
               {"threads", thread_count()},
               {"steps", times_ms.size()},
               {"median_ms", median_ms},
               {"min_ms", times_ms.front()},
               {"max_ms", times_ms.back()},
               {"per_s", 1e3 * static_cast<double>(workload.batch.size()) / median_ms},
               {"load_s", load_s},
               {"weights_mb", static_cast<double>(weight_bytes) / 1e6},
               {"peak_rss_mb", static_cast<double>(peak_memory_bytes()) / 1e6},
               {"gflop", static_cast<double>(flops) / 1e9},
               {"gflop_per_s", static_cast<double>(flops) / 1e6 / median_ms}};
  if (card != nullptr) figures["peak_device_mb"] = static_cast<double>(card->peak_bytes()) / 1e6;
  if (work.figures) figures.update(work.figures());
  profile_calls({.options = options.profile,
                 .output_dir = options.output_dir,
                 .placement = placement,
                 .blocks = &policy->parameters().block_set()},
                work.run);
  return {figures, placement};
}

/// Measured last, so that its operands are not part of the peak memory.
Json with_matrix_rate(const PolicyTiming& timing) {
  Json result = timing.figures;
  const double rate = measure_matrix_rate(timing.placement);
  result["matrix_rate_gflop_per_s"] = rate;
  result["share_of_matrix_rate"] = result["gflop_per_s"].get<double>() / rate;
  return result;
}

/// Changes a few bytes of every picture, so that no cache has seen it.
void renew_pictures(const Batch& batch) {
  for (const auto& [name, tensor] : batch.tensors) {
    if (tensor.scalar_type() == at::kByte) tensor.flatten(1).slice(1, 0, 8).random_();
  }
}

}  // namespace

void PolicyBenchOptions::describe(Options& options) {
  workload.describe(options);
  timing.describe(options);
  options
      .add("epoch", epoch,
           "for train: in a later one the pictures have been seen, so cached features are used")
      .one_of({"first", "later"});
  profile.describe(options);
  options.add("output_dir", output_dir, "where --profile writes");
}

Json bench_infer(const PolicyBenchOptions& options) {
  const auto prepare = [&](Policy& policy, const Batch& batch) {
    if (const auto timer = DecodingTimer::of(policy, batch)) {
      return TimedWork{.run = [timer] { timer->run(); },
                       .figures = [timer, &options] { return timer->figures(options.timing); }};
    }
    return TimedWork{.run = [&] {
      std::vector<Random> streams = sample_streams(options.workload.seed, "bench", 0, batch.size());
      policy.predict_first(batch, streams, policy.spec().n_action_steps);
    }};
  };
  return with_matrix_rate(time_policy(options, PolicyUse::kInference, prepare));
}

Json bench_train(const PolicyBenchOptions& options) {
  const auto prepare = [&](Policy& policy, const Batch& batch) {
    const TrainingPreset preset = policy.training_preset();
    constexpr std::int64_t kUsualSteps = 100'000;
    const auto learner = std::make_shared<Learner>(policy, Recipe::from_preset(preset), kUsualSteps,
                                                   options.workload.seed);
    policy.cache_features({.disk_mb = 0}, batch.size());
    return TimedWork{.run = [learner, &batch, is_first = options.epoch == "first"] {
      if (is_first) renew_pictures(batch);
      learner->step({&batch, 1});
    }};
  };
  return with_matrix_rate(time_policy(options, PolicyUse::kTraining, prepare));
}

}  // namespace sinew
