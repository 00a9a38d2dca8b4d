#include <functional>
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

struct Benchmark {
  std::string_view name;
  CommandHelp help;
  std::function<int(Arguments, const CommandHelp&)> run;
};

template <class BenchOptions>
auto runner(Json (*measure)(const BenchOptions&), const BenchOptions& defaults = {}) {
  return [=](Arguments arguments, const CommandHelp& help) {
    return run_benchmark(arguments, defaults, measure, help);
  };
}

std::vector<Benchmark> benchmark_table() {
  return {
      {"infer",
       {"sinew bench infer --policy.type=TYPE [FLAGS]",
        "Times one action chunk. A new policy has random weights and needs no download.",
        policy_settings_help()},
       runner(bench_infer)},
      {"train",
       {"sinew bench train --policy.type=TYPE [FLAGS]",
        "Times one training step on a batch that is already loaded.", policy_settings_help()},
       runner(bench_train, {.workload = {.batch_size = 8}})},
      {"data",
       {"sinew bench data --dataset.root=DIR [FLAGS]", "Times the loading of shuffled batches."},
       runner(bench_data)},
      {"env",
       {"sinew bench env [--env.type=TYPE] [FLAGS]",
        "Times a simulator's steps, or whole episodes.", env_settings_help()},
       runner(bench_env)},
  };
}

}  // namespace

int bench_command(Arguments arguments) {
  const std::string name = arguments.empty() ? "" : arguments.front();
  std::vector<std::string_view> names;
  for (const Benchmark& benchmark : benchmark_table()) {
    if (benchmark.name == name) {
      return benchmark.run(arguments.subspan(1), benchmark.help);
    }
    names.push_back(benchmark.name);
  }
  if (name != "--help" && name != "-h") {
    fail_usage("Name the part to measure first: sinew bench {} [FLAGS].", fmt::join(names, "|"));
  }
  fmt::print("Usage: sinew bench PART [FLAGS]\n\n");
  for (const Benchmark& benchmark : benchmark_table()) {
    fmt::print("  {:<7}{}\n", benchmark.name, benchmark.help.summary);
  }
  fmt::print("\n`sinew bench PART --help` lists a part's flags.\n");
  return 0;
}

}  // namespace sinew
