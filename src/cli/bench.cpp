#include <string>
#include <vector>

#include "base/speedup_record.h"
#include "bench/data.h"
#include "bench/env.h"
#include "bench/policy.h"
#include "cli/commands.h"
#include "device/runtime.h"

namespace sinew {
namespace {

std::string format_figure(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_number_float()) return dump_json(value);
  const double number = value.get<double>();
  return number >= 1000 ? fmt::format("{:.0f}", number) : fmt::format("{:.4g}", number);
}

template <class BenchOptions>
int run_benchmark(Arguments arguments, BenchOptions chosen, Json (*measure)(const BenchOptions&),
                  const CommandHelp& help) {
  RuntimeOptions runtime;
  bool json = false;
  Options options;
  chosen.describe(options);
  options.add("json", json, "print one JSON object");
  runtime.describe(options);
  if (!parse_or_help(options, arguments, help)) return 0;
  start_runtime(runtime);
  const Json result = measure(chosen);
  require_named_speedups();
  if (json) {
    fmt::print("{}\n", dump_json(result));
    return 0;
  }
  for (const auto& [name, value] : result.items()) {
    fmt::print("{:<25}{}\n", name, format_figure(value));
  }
  return 0;
}

template <class BenchOptions>
auto runner(Json (*measure)(const BenchOptions&), const BenchOptions& defaults = {}) {
  return [=](Arguments arguments, const CommandHelp& help) {
    return run_benchmark(arguments, defaults, measure, help);
  };
}

std::vector<Subcommand> benchmark_table() {
  return {
      {"infer",
       runner(bench_infer),
       {"sinew bench infer --policy.type=TYPE [FLAGS]",
        "Times one action chunk. A new policy has random weights and needs no download.",
        policy_settings_help()}},
      {"train",
       runner(bench_train, {.workload = {.batch_size = 8}}),
       {"sinew bench train --policy.type=TYPE [FLAGS]",
        "Times one training step on a batch that is already loaded.", policy_settings_help()}},
      {"data",
       runner(bench_data),
       {"sinew bench data --dataset.root=DIR [FLAGS]", "Times the loading of shuffled batches."}},
      {"env",
       runner(bench_env),
       {"sinew bench env [--env.type=TYPE] [FLAGS]",
        "Times a simulator's steps, or whole episodes.", env_settings_help()}},
  };
}

}  // namespace

int bench_command(Arguments arguments) {
  return run_subcommand("sinew bench", benchmark_table(), arguments);
}

}  // namespace sinew
