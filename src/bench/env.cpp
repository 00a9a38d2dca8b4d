#include "bench/env.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <vector>

#include "base/progress.h"
#include "base/system.h"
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
  Features features = spec.observations;
  if (!render) std::erase_if(features, [](const Feature& feature) { return feature.is_camera(); });
  return features;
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
  const std::vector<std::string> names = feature_names(observed_features(spec, options.render));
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
      : spec_{.inputs = observed_features(env, options.render),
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

}  // namespace

void EnvBenchOptions::describe(Options& options) {
  options.group("env", env);
  options.add("render", render, "draw every camera");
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
}

Json bench_env(const EnvBenchOptions& options) {
  const Stopwatch since_start;
  const std::unique_ptr<Simulator> simulator = make_simulator(options.env);
  Json result{{"env", simulator->spec().type},
              {"render", options.render},
              {"actions_per_call", options.actions_per_call},
              {"settings", simulator->spec().protocol},
              {"cpu", cpu_name()},
              {"threads", at::get_num_threads()}};
  result.update(options.episodes > 0 ? measure_episodes(*simulator, options, since_start)
                                     : measure_steps(*simulator, options));
  result["peak_rss_mb"] = static_cast<double>(peak_memory_bytes()) / 1e6;
  return result;
}

}  // namespace sinew
