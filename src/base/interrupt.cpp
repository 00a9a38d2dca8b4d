#include "base/interrupt.h"

#include <atomic>
#include <csignal>

#include "base/ranks.h"

namespace sinew {
namespace {

std::atomic<bool> signal_arrived;
std::atomic<bool> sigint_arrived;
std::atomic<int> guard_depth;
struct sigaction outer_sigint;
struct sigaction outer_sigterm;

void note_signal(int number) {
  signal_arrived = true;
  // One Ctrl-C can reach a rank twice: from the terminal, and as its launcher's SIGTERM.
  if (number == SIGINT && sigint_arrived.exchange(true)) {
    static_cast<void>(std::signal(SIGINT, SIG_DFL));
    static_cast<void>(std::raise(SIGINT));
  }
}

}  // namespace

InterruptGuard::InterruptGuard() {
  if (guard_depth++ > 0) return;
  signal_arrived = false;
  sigint_arrived = false;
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

void request_stop() {
  if (guard_depth > 0) signal_arrived = true;
}

}  // namespace sinew
