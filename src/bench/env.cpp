#include "bench/env.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <vector>

#include "base/progress.h"
#include "base/random.h"
#include "base/system.h"
#include "bench/timing.h"
#include "device/runtime.h"
#include "device/transfer.h"
#include "envs/vector_env.h"
#include "eval/replay.h"
#include "eval/rollout.h"

namespace sinew {
namespace {

/// The actions of every episode.
class Script {
 public:
  Script(const EnvBenchOptions& options, const EnvSpec& spec) {
    if (!options.actions.empty()) {
      rows_ = read_actions(options.actions, spec).contiguous();
      if (rows_.size(0) == 0) fail("{} holds no action. Save at least one.", options.actions);
    } else if (!spec.has_expert) {
      rows_ = at::zeros({1, spec.action.value_count()}, at::kFloat);
    }
  }

  [[nodiscard]] std::vector<float> next(RunningEpisode& episode) const {
    if (!rows_.defined()) return episode.env().expert_action();
    const float* row =
        rows_.const_data_ptr<float>() + ((episode.result().steps % rows_.size(0)) * rows_.size(1));
    return {row, row + rows_.size(1)};
  }

 private:
  /// Undefined for the expert.
  at::Tensor rows_;
};

Features observed_features(const EnvSpec& spec, bool render) {
  return render ? spec.observations : vector_observations(spec);
}

/// A simulation that has diverged is quick, and would flatter the figures.
void require_no_fault(const EpisodeResult& episode) {
  if (episode.fault.empty()) return;
  fail("An episode failed after {} steps: {}. Time it with other --actions.", episode.steps,
       episode.fault);
}

struct EnvTimings {
  std::vector<double> step_ms;
  std::vector<double> reset_ms;
};

/// Runs episodes from `first` on for that long, but at least one step.
EnvTimings time_steps(Env& env, const EnvSpec& spec, const EnvBenchOptions& options,
                      const Script& script, std::int64_t first, double seconds) {
  const std::vector<std::string> names = feature_names(observed_features(spec, *options.render));
  const bool spectates = *options.render && vector_observations(spec) == spec.observations;
  const Stopwatch total;
  EnvTimings timings;
  for (std::int64_t number = first;; number += at::get_num_threads()) {
    const Stopwatch reset;
    RunningEpisode episode(env, spec, {.episode = number, .seed = kEvalSeed + number});
    timings.reset_ms.push_back(1e3 * reset.seconds());
    while (!episode.over()) {
      const Stopwatch step;
      episode.step(script.next(episode));
      require_no_fault(episode.result());
      if (episode.result().steps % options.actions_per_call == 0) {
        for (const std::string& name : names) episode.observe(name);
        if (spectates) env.spectate();
      }
      timings.step_ms.push_back(1e3 * step.seconds());
      if (total.seconds() >= seconds) return timings;
    }
  }
}

double pooled_median(const std::vector<EnvTimings>& threads,
                     std::vector<double> EnvTimings::* field) {
  std::vector<double> all;
  for (const EnvTimings& thread : threads) {
    all.insert(all.end(), (thread.*field).begin(), (thread.*field).end());
  }
  std::ranges::nth_element(all, all.begin() + (std::ssize(all) / 2));
  return all[all.size() / 2];
}

Json measure_steps(const Simulator& simulator, const EnvBenchOptions& options) {
  const Script script(options, simulator.spec());
  std::vector<std::unique_ptr<Env>> envs(at::get_num_threads());
  for (std::unique_ptr<Env>& env : envs) env = simulator.make_env();
  std::vector<EnvTimings> timings(envs.size());
  const auto run = [&](const EnvBenchOptions& work, double seconds) {
    at::parallel_for(0, std::ssize(envs), 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        timings[i] = time_steps(*envs[i], simulator.spec(), work, script, i, seconds);
      }
    });
  };

  // The first reset compiles the model, and the first frame the shaders.
  run({.render = options.render}, options.seconds / 10);
  const Stopwatch clock;
  run(options, options.seconds);
  const double elapsed_s = clock.seconds();
  std::size_t steps = 0;
  double stepping_rate = 0;
  for (const EnvTimings& thread : timings) {
    steps += thread.step_ms.size();
    stepping_rate += 1e3 * static_cast<double>(thread.step_ms.size()) /
                     std::reduce(thread.step_ms.begin(), thread.step_ms.end());
  }
  return {{"steps", steps},
          {"median_ms", pooled_median(timings, &EnvTimings::step_ms)},
          {"per_s", static_cast<double>(steps) / elapsed_s},
          {"per_s_without_resets", stepping_rate},
          {"reset_ms", pooled_median(timings, &EnvTimings::reset_ms)}};
}

/// Is handed its batches like any policy, and answers at once.
class InstantPolicy final : public Policy {
 public:
  InstantPolicy(const EnvSpec& env, const EnvBenchOptions& options)
      : spec_{.inputs = observed_features(env, *options.render),
              .action = env.action,
              .chunk_size = options.actions_per_call,
              .n_action_steps = options.actions_per_call} {}

  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }

  at::Tensor predict(const Batch& /*observations*/, std::span<Random> streams) override {
    return at::zeros({std::ssize(streams), spec_.chunk_size, spec_.action.value_count()},
                     at::kFloat);
  }

  at::Tensor loss(const Batch& /*batch*/, std::span<Random> /*streams*/) override { refuse(); }
  ParameterSet& parameters() override { refuse(); }
  [[nodiscard]] TrainingPreset training_preset() const override { refuse(); }
  void save(const fs::path& /*folder*/, const fs::path& /*final*/) const override { refuse(); }

 private:
  [[noreturn]] static void refuse() { fail("The benchmark's policy has no model."); }

  PolicySpec spec_;
};

/// Puts the script's actions in place of the policy's.
class ScriptReader final : public EpisodeWatcher {
 public:
  explicit ScriptReader(const Script& script) : script_(&script) {}

  void before_step(RunningEpisode& episode, std::vector<float>& action) override {
    action = script_->next(episode);
  }
  void finish(RunningEpisode& episode) override { require_no_fault(episode.result()); }

 private:
  const Script* script_;
};

Json measure_episodes(const Simulator& simulator, const EnvBenchOptions& options,
                      const Stopwatch& since_start) {
  const EnvSpec& spec = simulator.spec();
  const Script script(options, spec);
  InstantPolicy policy(spec, options);
  const RolloutPlan plan{
      .label = "Timing",
      .n_episodes = options.episodes * std::ssize(spec.tasks),
      .start =
          [&](std::int64_t position) {
            return evaluation_start(position, options.episodes, kEvalSeed);
          },
      .watch = [&](const EpisodeStart&) { return std::make_unique<ScriptReader>(script); },
      .max_parallel_tasks = options.env.max_parallel_tasks};
  std::int64_t steps = 0;
  for (const EpisodeResult& episode : roll_out(simulator, &policy, plan)) steps += episode.steps;
  const double seconds = since_start.seconds();
  return {{"tasks", spec.tasks.size()},
          {"episodes", plan.n_episodes},
          {"steps", steps},
          {"seconds", seconds},
          {"median_ms", 1e3 * seconds * at::get_num_threads() / static_cast<double>(steps)},
          {"per_s", static_cast<double>(steps) / seconds}};
}

/// [count, A] each, uniform in the simulator's range. They are windows of one table, so that their
/// memory is that of few.
std::vector<at::Tensor> random_actions(const EnvSpec& spec, std::int64_t count,
                                       c10::Device device) {
  constexpr std::int64_t kWindows = 1024;
  at::Tensor table = at::empty({count + kWindows, spec.action.value_count()}, at::kFloat);
  Random random(0, "benchmark's actions");
  std::generate_n(table.mutable_data_ptr<float>(), table.numel(),
                  [&] { return random.uniform(spec.action_range.low, spec.action_range.high); });
  table = to_device(table, device);
  std::vector<at::Tensor> windows;
  for (const std::int64_t first : random.permutation(kWindows)) {
    windows.push_back(table.narrow(0, first, count));
  }
  return windows;
}

Json measure_together(const Simulator& simulator, const EnvBenchOptions& options) {
  // Enough steps that neither the clock nor a card's queue counts.
  constexpr std::int64_t kStepsPerRun = 16;
  const std::int64_t count = *options.num_envs;
  const c10::Device device = find_device(options.device);
  const auto envs = simulator.make_vector_env({.count = count, .device = device});
  const std::vector<at::Tensor> actions = random_actions(simulator.spec(), count, device);
  std::int64_t width = 0;
  for (const Feature& feature : vector_observations(simulator.spec())) {
    width += feature.value_count();
  }
  const at::Tensor columns = at::empty({3, count}, actions.front().options());
  const Transition result{.observations = columns.new_empty({count, width}),
                          .rewards = columns[0],
                          .ended = columns[1],
                          .truncated = columns[2]};

  std::size_t steps = 0;
  const std::vector<double> runs_ms = time_runs({.steps = 1, .seconds = options.seconds}, [&] {
    for (int i = 0; i < kStepsPerRun; ++i) envs->step(actions[steps++ % actions.size()], result);
    synchronize(device);
  });
  const std::int64_t timed_steps = std::ssize(runs_ms) * kStepsPerRun * count;
  const EpisodeSums sums = envs->take_episode_sums();
  return {{"num_envs", count},
          {"device", device.str()},
          {"steps", timed_steps},
          {"episodes", std::llround(sums.at("episodes"))},
          {"faults", std::llround(sums.at("faults"))},
          {"median_ms", median_of_sorted(runs_ms) / kStepsPerRun},
          {"per_s",
           1e3 * static_cast<double>(timed_steps) / std::reduce(runs_ms.begin(), runs_ms.end())}};
}

/// Sets `render`, and `num_envs` where simulations step together.
EnvBenchOptions resolved(EnvBenchOptions options) {
  const bool is_hover = options.env.type == "hover";
  options.render = options.render.value_or(!is_hover && !options.num_envs);
  const bool needs_single_envs =
      *options.render || options.episodes > 0 || !options.actions.empty();
  if (is_hover && !needs_single_envs) options.num_envs = options.num_envs.value_or(8192);
  if (options.num_envs && needs_single_envs) {
    fail_usage(
        "--num_envs times random actions with no pictures. Leave it out, or leave out --render, "
        "--episodes and --actions.");
  }
  if (!options.num_envs && options.device != "cpu") {
    fail_usage("--device is for simulations that step together. Give --num_envs too.");
  }
  return options;
}

}  // namespace

void EnvBenchOptions::describe(Options& options) {
  options.group("env", env);
  options.add("render", render,
              "draw every camera, or where there is none the view of videos; by default true, but "
              "for hover");
  options.add("seconds", seconds, "how long to measure steps").above(0).at_most(3600);
  options.add("actions_per_call", actions_per_call, "steps from one observation to the next")
      .at_least(1)
      .at_most(10'000);
  options
      .add("episodes", episodes,
           "time this many whole episodes of each task, with resets and compiling, as `sinew eval` "
           "runs them")
      .at_least(0)
      .at_most(1e6);
  options.add("actions", actions,
              "a safetensors file whose `action` [T, A] every episode repeats; by default the "
              "expert acts, or all actions are 0");
  options
      .add("num_envs", num_envs,
           "step this many simulations together, as PPO does, under random actions; for hover 8192 "
           "by default")
      .at_least(1)
      .at_most(1 << 20);
  options.add("device", device, "where those simulations are: as --policy.device");
}

Json bench_env(const EnvBenchOptions& requested) {
  const EnvBenchOptions options = resolved(requested);
  const Stopwatch since_start;
  const std::unique_ptr<Simulator> simulator = make_simulator(options.env);
  Json result{{"env", simulator->spec().type},
              {"render", *options.render},
              {"actions_per_call", options.actions_per_call},
              {"settings", simulator->spec().protocol},
              {"cpu", cpu_name()},
              {"threads", at::get_num_threads()}};
  if (options.num_envs) {
    result.update(measure_together(*simulator, options));
  } else if (options.episodes > 0) {
    result.update(measure_episodes(*simulator, options, since_start));
  } else {
    result.update(measure_steps(*simulator, options));
  }
  result["peak_rss_mb"] = static_cast<double>(peak_memory_bytes()) / 1e6;
  return result;
}

}  // namespace sinew
