#include "cli/commands.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <vector>

#include "base/log.h"
#include "base/log_output.h"
#include "base/text.h"
#include "cli/version.h"
#include "device/out_of_memory.h"
#include "parallel/job.h"

namespace sinew {

std::vector<Command> command_table() {
  return {
      {"demo", demo_command, "record, train, evaluate and report on the built-in task"},
      {"train", train_command, "train a policy on a dataset"},
      {"eval", eval_command, "measure a policy's success in a simulator"},
      {"record", record_command, "write an expert's or a policy's episodes as a dataset"},
      {"predict", predict_command, "compute action chunks for observations in a file"},
      {"serve", serve_command, "answer robots over openpi's and OpenVLA's protocols"},
      {"replay", replay_command, "play given actions in a simulator"},
      {"merge", merge_command, "merge a LoRA adapter into an ordinary policy folder"},
      {"export", export_command, "write an mlp policy's actor as safetensors or a C header"},
      {"dataset", dataset_command, "describe, check, export or convert a dataset"},
      {"sync", sync_command, "copy changed files to or from a bucket"},
      {"bench", bench_command, "measure the speed of one part"},
      {"opt", opt_command, "list the speed-ups, or verify them on a training command"},
      {"doctor", doctor_command, "say what works on this machine, and what to do about the rest"},
      {"report", report_command, "write one HTML page for one or more runs"},
      {"tokenize", tokenize_command, "print the token ids of texts"},
      {"completion", completion_command, "print a script that completes these words in a shell"},
      {"reference", reference_command, "print every command and flag as Markdown"},
  };
}

namespace {

std::string overview() {
  std::string text =
      "Sinew trains, evaluates and serves robot policies.\n\nUsage: sinew COMMAND [FLAGS]\n\n";
  for (const Command& command : command_table()) {
    text += fmt::format("  {:<12}{}\n", command.name, command.summary);
  }
  return text + "\n`sinew COMMAND --help` lists a command's flags.\n";
}

int dispatch(Arguments arguments) {
  if (arguments.empty()) {
    fmt::print(stderr, "{}", overview());
    return 2;
  }
  const std::string& name = arguments.front();
  if (name == "--help" || name == "-h" || name == "help") {
    fmt::print("{}", overview());
    return 0;
  }
  if (name == "--version") {
    fmt::print("{}", describe_build());
    return 0;
  }
  std::vector<std::string> names;
  for (const Command& command : command_table()) {
    if (command.name == name) return command.run(arguments.subspan(1));
    names.emplace_back(command.name);
  }
  const std::string nearest = nearest_word(name, names);
  fail_usage("\"{}\" is not a command. {}", name,
             nearest.empty() ? fmt::format("The commands are: {}.", fmt::join(names, ", "))
                             : fmt::format("Did you mean `sinew {}`?", nearest));
}

/// Turns whatever `action` throws into a message.
Outcome attempt(Arguments arguments, const std::function<Outcome()>& action) {
  try {
    return action();
  } catch (const UsageError& error) {
    return {.status = 2, .message = error.what()};
  } catch (const std::exception& error) {
    if (auto advice = explain_out_of_memory(error, arguments.empty() ? "" : arguments.front())) {
      return {.status = 1, .message = std::move(*advice)};
    }
    const auto* of_torch = dynamic_cast<const c10::Error*>(&error);
    return {.status = 1,
            .message = of_torch != nullptr ? of_torch->what_without_backtrace() : error.what()};
  }
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

Outcome launch_command(Arguments arguments) {
  const auto run = [&] {
    return attempt(arguments, [&] { return Outcome{.status = dispatch(arguments)}; });
  };
  const auto asks_for_help = [](const std::string& word) {
    return is_among(word, {"--help", "-h"});
  };
  if (arguments.empty() || std::ranges::any_of(arguments, asks_for_help)) return run();
  const std::string& name = arguments.front();
  if (is_among(name, {"train", "eval"}) ||
      (name == "opt" && arguments.size() > 1 && arguments[1] == "verify")) {
    return run_on_ranks(arguments, run);
  }
  if (is_among(name, {"demo", "record", "predict", "replay", "merge", "export", "dataset", "sync",
                      "bench", "report", "serve"})) {
    warn_if_launched("sinew " + name);
  }
  return run();
}

}  // namespace

int run_program(Arguments arguments) {
  const Outcome outcome = attempt(arguments, [&] { return launch_command(arguments); });
  if (!outcome.message.empty()) log::write(log::Level::kError, outcome.message);
  log::end();
  return outcome.status;
}

}  // namespace sinew
