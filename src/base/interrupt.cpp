#include "base/interrupt.h"

#include <atomic>
#include <csignal>

namespace sinew {
namespace {

std::atomic<bool> signal_arrived;
int guard_depth = 0;
struct sigaction outer_sigint;
struct sigaction outer_sigterm;

void note_signal(int number) {
  if (signal_arrived.exchange(true) && number == SIGINT) {
    static_cast<void>(std::signal(SIGINT, SIG_DFL));
    static_cast<void>(std::raise(SIGINT));
  }
}

}  // namespace

InterruptGuard::InterruptGuard() {
  if (guard_depth++ > 0) return;
  signal_arrived = false;
  struct sigaction action{};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &outer_sigint);
  sigaction(SIGTERM, &action, &outer_sigterm);
}

InterruptGuard::~InterruptGuard() {
  if (--guard_depth > 0) return;
  sigaction(SIGINT, &outer_sigint, nullptr);
  sigaction(SIGTERM, &outer_sigterm, nullptr);
  signal_arrived = false;
}

bool stop_requested() { return signal_arrived; }

}  // namespace sinew
