#include "cli/commands.h"

#include <c10/util/Exception.h>

#include <algorithm>
#include <vector>

#include "base/log.h"
#include "base/system.h"
#include "base/text.h"
#include "device/out_of_memory.h"

namespace sinew {
namespace {

struct Command {
  std::string_view name;
  int (*run)(Arguments);
  std::string_view summary;
};

std::vector<Command> command_table() {
  return {
      {"demo", demo_command, "record, train, evaluate and report on the built-in task"},
      {"train", train_command, "train a policy on a dataset"},
      {"eval", eval_command, "measure a policy's success in a simulator"},
      {"record", record_command, "write an expert's or a policy's episodes as a dataset"},
      {"predict", predict_command, "compute action chunks for observations in a file"},
      {"replay", replay_command, "play given actions in a simulator"},
      {"dataset", dataset_command, "describe, check, export or convert a dataset"},
      {"bench", bench_command, "measure the speed of one part"},
      {"report", report_command, "write one HTML page for one or more runs"},
      {"tokenize", tokenize_command, "print the token ids of texts"},
  };
}

std::string overview() {
  std::string text =
      "Sinew trains and evaluates robot policies.\n\nUsage: sinew COMMAND [FLAGS]\n\n";
  for (const Command& command : command_table()) {
    text += fmt::format("  {:<10}{}\n", command.name, command.summary);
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
    fmt::print("sinew {}\n", version());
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

}  // namespace

int run_program(Arguments arguments) {
  const auto report = [](std::string_view message, int status) {
    log::write(log::Level::kError, message);
    return status;
  };
  try {
    return dispatch(arguments);
  } catch (const UsageError& error) {
    return report(error.what(), 2);
  } catch (const std::exception& error) {
    if (const auto advice =
            explain_out_of_memory(error, arguments.empty() ? "" : arguments.front())) {
      return report(*advice, 1);
    }
    const auto* of_torch = dynamic_cast<const c10::Error*>(&error);
    return report(of_torch != nullptr ? of_torch->what_without_backtrace() : error.what(), 1);
  }
}

}  // namespace sinew
