#pragma once

#include "cli/command.h"

namespace sinew {

struct Command {
  std::string_view name;
  int (*run)(Arguments);
  std::string_view summary;
};

/// In the order of `sinew --help`.
std::vector<Command> command_table();

/// Runs `sinew ARGUMENTS...` and returns its exit status: 0 done, 1 failed, 2 wrong usage.
/// Every failure is logged as one message; nothing is thrown.
int run_program(Arguments arguments);

// Each command parses its arguments, prints its result and returns its exit status, or throws.
int demo_command(Arguments arguments);
int train_command(Arguments arguments);
int eval_command(Arguments arguments);
int record_command(Arguments arguments);
int predict_command(Arguments arguments);
int serve_command(Arguments arguments);
int replay_command(Arguments arguments);
int dataset_command(Arguments arguments);
int bench_command(Arguments arguments);
int opt_command(Arguments arguments);
int doctor_command(Arguments arguments);
int report_command(Arguments arguments);
int tokenize_command(Arguments arguments);
int merge_command(Arguments arguments);
int export_command(Arguments arguments);
int sync_command(Arguments arguments);
int completion_command(Arguments arguments);
int reference_command(Arguments arguments);

}  // namespace sinew
