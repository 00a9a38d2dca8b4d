#include <csignal>
#include <cstdio>
#include <string>
#include <vector>

#include "base/log.h"
#include "cli/commands.h"
#include "doctor/child.h"

int main(int argc, char** argv) {
  // Past a file size limit, a write should fail with a message instead of ending the process.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (const std::optional<int> status = sinew::doctor::serve_if_child(arguments)) return *status;
  const int status = sinew::run_program(arguments);
  if (std::fflush(stdout) != 0) {
    sinew::log::write(sinew::log::Level::kError,
                      "Cannot write the result to standard output. Is the disk full?");
    return 1;
  }
  return status;
}
