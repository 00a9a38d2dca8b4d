#pragma once

namespace sinew::log {

/// While it lives, this thread's messages and notes on speed-ups are dropped: for work that is no
/// part of the run.
class Silence {
 public:
  Silence();
  ~Silence();
  Silence(const Silence&) = delete;
  Silence& operator=(const Silence&) = delete;
};

bool is_silenced();

}  // namespace sinew::log
