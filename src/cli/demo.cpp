#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>

#include "base/interrupt.h"
#include "base/log_output.h"
#include "base/progress.h"
#include "base/secrets.h"
#include "base/speedup_record.h"
#include "base/system.h"
#include "base/text.h"
#include "cli/commands.h"
#include "device/runtime.h"

namespace sinew {
namespace {

struct DemoOptions {
  fs::path output_dir;
  std::string env = "tabletop";
  std::uint64_t seed = 1000;
  std::int64_t episodes = 2000;
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> eval_episodes;
  RuntimeOptions runtime;

  void describe(Options& options) {
    options.add("output_dir", output_dir, "a new folder; by default outputs/demo/DATE_TIME");
    options.add("env.type", env, "the task").one_of({"tabletop", "hover"});
    options.add("seed", seed, "decides the demonstrations, the training and the test scenes")
        .at_most(1e12);
    options.add("dataset.num_episodes", episodes, "tabletop: demonstrations to record").at_least(2);
    options.add("steps", steps, "training steps; by default 6000, or PPO's own for hover")
        .at_least(1);
    options
        .add("eval.n_episodes", eval_episodes,
             "unseen episodes to evaluate on; by default 50, or 256 for hover")
        .at_least(1)
        .at_most(100'000);
    runtime.describe(options);
  }

  [[nodiscard]] bool flies() const { return env == "hover"; }
};

/// This program as the user can type it: `./run demo` starts one that is not on the PATH.
std::string program_word() {
  const fs::path program = program_invocation_name;
  if (!program.is_absolute()) return program;
  const fs::path nearby = program.lexically_proximate(fs::current_path());
  return nearby.has_parent_path() && *nearby.begin() != ".." ? nearby : program;
}

/// One of the public commands, with its arguments.
struct DemoStage {
  std::string title;
  int (*run)(Arguments);
  std::vector<std::string> words;

  [[nodiscard]] std::string command_line(const std::string& program) const {
    std::string line = shell_quote(program);
    for (const std::string& word : words) line += " " + shell_quote(word);
    return redacted(line);
  }
};

template <class T>
std::string flag(std::string_view name, const T& value) {
  return fmt::format("--{}={}", name, value);
}

/// The runtime options that differ from their defaults, as flags.
std::vector<std::string> runtime_flags(const RuntimeOptions& runtime) {
  std::vector<std::string> flags;
  if (runtime.threads > 0) flags.push_back(flag("threads", runtime.threads));
  if (runtime.deterministic) flags.push_back(flag("deterministic", true));
  // No entry applies to every stage, so none is named as true, which would stop the others.
  const SpeedupOptions choice = with_recipe_read(runtime.opt);
  if (!choice.all && std::ranges::find(choice.entries, true) == choice.entries.end()) {
    flags.push_back(flag("opt.all", false));
    return flags;
  }
  for (std::size_t i = 0; i < kSpeedupCount; ++i) {
    if (!choice.entries.at(i).value_or(choice.all)) {
      flags.push_back(flag(fmt::format("opt.{}", speedup_catalogue()[i].name), false));
    }
  }
  return flags;
}

std::vector<std::string> with(std::vector<std::string> words,
                              const std::vector<std::string>& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

// Episode I is seeded with its command's seed plus I. The test scenes come first, then those of
// the rollouts during training, then the demonstrations, so that no scene is in two of them.
constexpr std::uint64_t kTrainSeedOffset = 100'000;
constexpr std::uint64_t kRecordSeedOffset = 1'000'000;

std::vector<std::string> evaluation_words(const DemoOptions& options, std::int64_t episodes) {
  return {"eval", flag("env.type", options.env),
          flag("policy.path", options.output_dir / "train/checkpoints/last/pretrained_model"),
          flag("eval.n_episodes", episodes), flag("seed", options.seed)};
}

std::vector<DemoStage> tabletop_stages(const DemoOptions& options) {
  const fs::path& folder = options.output_dir;
  // Most seeds begin to follow the instruction near step 1000, and a few take twice as long.
  const std::int64_t steps = options.steps.value_or(6000);
  const std::int64_t eval_episodes = options.eval_episodes.value_or(50);
  const std::uint64_t train_seed = options.seed + kTrainSeedOffset;
  const std::uint64_t record_seed = options.seed + kRecordSeedOffset;
  const std::int64_t check_period = std::max<std::int64_t>(steps / 12, 1);
  const std::string tabletop = flag("env.type", "tabletop");
  const std::string dataset = flag("dataset.root", folder / "dataset");
  const std::vector<std::string> evaluation = evaluation_words(options, eval_episodes);
  return {
      {.title = "Record a scripted expert",
       .run = record_command,
       .words = {"record", tabletop, dataset, flag("dataset.num_episodes", options.episodes),
                 flag("seed", record_seed)}},
      {.title = "Train a small pi0.5 from scratch",
       .run = train_command,
       .words = {"train", dataset, "--policy.type=pi05", "--policy.size=tiny", flag("steps", steps),
                 "--batch_size=32", flag("seed", train_seed),
                 flag("log_freq", std::max<std::int64_t>(steps / 60, 1)),
                 "--dataset.eval_split=0.02", flag("eval_steps", check_period), tabletop,
                 flag("env_eval_freq", check_period),
                 flag("eval.n_episodes", std::min<std::int64_t>(eval_episodes, 20)),
                 "--eval.max_episodes_rendered=0", flag("output_dir", folder / "train")}},
      {.title = "Evaluate on unseen scenes",
       .run = eval_command,
       .words = with(evaluation, {flag("output_dir", folder / "eval")})},
      {.title = "Control: ask for another cube, and count how often the first is still picked",
       .run = eval_command,
       .words = with(evaluation, {"--env.swap_instruction=true", "--eval.max_episodes_rendered=2",
                                  flag("output_dir", folder / "eval_swapped")})}};
}

std::vector<DemoStage> hover_stages(const DemoOptions& options) {
  const fs::path& folder = options.output_dir;
  std::vector<std::string> training{"train", "--algorithm=ppo", flag("env.type", options.env),
                                    flag("seed", options.seed + kTrainSeedOffset),
                                    flag("output_dir", folder / "train")};
  if (options.steps) training.push_back(flag("steps", *options.steps));
  return {
      {.title = "Teach a drone to fly, by reward alone", .run = train_command, .words = training},
      {.title = "Evaluate on unseen targets",
       .run = eval_command,
       .words = with(evaluation_words(options, options.eval_episodes.value_or(256)),
                     {flag("output_dir", folder / "eval")})}};
}

std::vector<DemoStage> plan_stages(const DemoOptions& options) {
  const fs::path& folder = options.output_dir;
  std::vector<DemoStage> stages =
      options.flies() ? hover_stages(options) : tabletop_stages(options);
  for (DemoStage& stage : stages) stage.words = with(stage.words, runtime_flags(options.runtime));
  stages.push_back(
      {.title = "Write the report", .run = report_command, .words = {"report", folder.string()}});
  return stages;
}

double overall(const fs::path& eval_folder, std::string_view figure) {
  const fs::path path = eval_folder / "eval_info.json";
  return json_get<double>(read_json(path)["overall"], figure, path.string());
}

std::string verdict(const DemoOptions& options) {
  const fs::path results = options.output_dir / "eval";
  if (options.flies()) {
    return fmt::format(
        "The drone reached {:.1f} targets in an episode, and crashed in {:.1f}% of {:.0f} unseen "
        "ones.",
        overall(results, "avg_targets_reached"), overall(results, "pc_crash"),
        overall(results, "n_episodes"));
  }
  return fmt::format(
      "The policy picked the named cube in {:.0f}% of {:.0f} unseen episodes, and in {:.0f}% when "
      "asked for another.",
      overall(results, "pc_success"), overall(results, "n_episodes"),
      overall(options.output_dir / "eval_swapped", "pc_success"));
}

}  // namespace

int demo_command(Arguments arguments) {
  DemoOptions chosen;
  Options options;
  chosen.describe(options);
  if (!parse_or_help(
          options, arguments,
          {.usage = "sinew demo [FLAGS]",
           .summary = "Records the built-in task, trains a small pi0.5 on it from scratch, "
                      "evaluates it on unseen scenes and writes report.html. With "
                      "--env.type=hover, a drone learns to fly by PPO instead. Each stage "
                      "is a public command, which is printed."})) {
    return 0;
  }
  if (chosen.flies() && options.given("dataset.num_episodes")) {
    fail_usage("hover learns from rewards and records nothing. Leave out --dataset.num_episodes.");
  }
  if (chosen.output_dir.empty()) chosen.output_dir = local_time("outputs/demo/%Y-%m-%d_%H-%M-%S");
  const fs::path& folder = chosen.output_dir;
  require_new_folder(folder, "--output_dir");

  const InterruptGuard interrupts;
  const Stopwatch whole;
  const std::vector<DemoStage> stages = plan_stages(chosen);
  Json record{{"version", 1}, {"seed", chosen.seed}, {"stages", Json::array()}};
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const DemoStage& stage = stages[i];
    fmt::print("\n[{}/{}] {}\n$ {}\n", i + 1, stages.size(), stage.title,
               stage.command_line(program_word()));
    static_cast<void>(std::fflush(stdout));  // Before the stage's log, which is not buffered.
    log::begin({});
    const Stopwatch clock;
    const int status = stage.run(Arguments(stage.words).subspan(1));
    if (stop_requested()) fail("The demo was stopped. What it had finished is in {}.", folder);
    if (status != 0) return status;
    record["stages"].push_back({{"name", stage.title},
                                {"command", stage.command_line("sinew")},
                                {"seconds", clock.seconds()}});
    write_json(folder / "demo.json", record);
  }
  fmt::print("\n{} That took {}.\nOpen {} in a browser.\n", verdict(chosen),
             format_duration(whole.seconds()), fs::absolute(folder / "report.html"));
  return 0;
}

}  // namespace sinew
