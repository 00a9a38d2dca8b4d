#pragma once

namespace sinew::log {

/// While it exists only errors are logged: for work that is repeated, and has said its piece.
class Quiet {
 public:
  Quiet();
  ~Quiet();
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;
};

}  // namespace sinew::log
