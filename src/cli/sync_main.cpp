// `sinew-sync` is `sinew sync` without LibTorch, whose start takes longer than many a transfer.

#include <csignal>
#include <string>
#include <vector>

#include "base/log.h"
#include "cli/commands.h"

int main(int argc, char** argv) {
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  try {
    return sinew::sync_command(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    sinew::log::write(sinew::log::Level::kError, error.what());
    return dynamic_cast<const sinew::UsageError*>(&error) != nullptr ? 2 : 1;
  }
}
