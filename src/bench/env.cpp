#include "bench/env.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "base/progress.h"
#include "base/system.h"
#include "eval/running_episode.h"

namespace sinew {
namespace {

struct EnvTimings {
  std::vector<double> step_ms;
  std::vector<double> reset_ms;
};

/// Runs episodes from `seed` on for that long, but at least one step.
EnvTimings time_episodes(Env& env, const EnvSpec& spec, bool render, std::uint64_t seed,
                         double seconds) {
  const std::vector<float> no_move(spec.action.value_count());
  const Stopwatch total;
  EnvTimings timings;
  for (;; ++seed) {
    const Stopwatch reset;
    RunningEpisode episode(env, spec, {.task = seed % spec.tasks.size(), .seed = seed});
    timings.reset_ms.push_back(1e3 * reset.seconds());
    while (!episode.over()) {
      const Stopwatch step;
      episode.step(spec.has_expert ? env.expert_action() : no_move);
      for (const Feature& feature : spec.observations) {
        if (render || !feature.is_camera()) episode.observe(feature.name);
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

}  // namespace

void EnvBenchOptions::describe(Options& options) {
  options.group("env", env);
  options.add("render", render, "draw every camera at every step");
  options.add("seconds", seconds, "how long to measure").above(0).at_most(3600);
}

Json bench_env(const EnvBenchOptions& options) {
  const std::unique_ptr<Simulator> simulator = make_simulator(options.env);
  const EnvSpec& spec = simulator->spec();
  std::vector<std::unique_ptr<Env>> envs(at::get_num_threads());
  for (std::unique_ptr<Env>& env : envs) env = simulator->make_env();
  std::vector<EnvTimings> timings(envs.size());
  const auto run = [&](double seconds) {
    at::parallel_for(0, std::ssize(envs), 1, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        timings[i] = time_episodes(*envs[i], spec, options.render, i * 1'000'000, seconds);
      }
    });
  };

  // The first frames compile shaders.
  run(options.seconds / 10);
  const Stopwatch clock;
  run(options.seconds);
  const double elapsed_s = clock.seconds();
  std::size_t steps = 0;
  for (const EnvTimings& thread : timings) steps += thread.step_ms.size();
  return {{"env", spec.type},
          {"render", options.render},
          {"settings", spec.protocol},
          {"cpu", cpu_name()},
          {"threads", envs.size()},
          {"steps", steps},
          {"median_ms", pooled_median(timings, &EnvTimings::step_ms)},
          {"per_s", static_cast<double>(steps) / elapsed_s},
          {"reset_ms", pooled_median(timings, &EnvTimings::reset_ms)},
          {"peak_rss_mb", static_cast<double>(peak_memory_bytes()) / 1e6}};
}

}  // namespace sinew
