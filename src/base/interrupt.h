#pragma once

namespace sinew {

/// While one lives, SIGINT and SIGTERM ask the running job to stop at its next safe point, and a
/// second SIGINT ends the process. Guards nest.
class InterruptGuard {
 public:
  InterruptGuard();
  ~InterruptGuard();
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
};

/// Whether a signal has arrived since the outermost guard was made.
bool stop_requested();

}  // namespace sinew
