#pragma once

#include "base/options.h"

namespace sinew::doctor {

/// `--doctor.*`, as `sinew train` has them.
struct QuickOptions {
  bool enable = true;
  double timeout_s = 60;

  void describe_timeout(Options& options, std::string_view name) {
    options.add(name, timeout_s, "seconds after which a check counts as hung")
        .above(0)
        .at_most(86'400);
  }

  void describe(Options& options) {
    options.add("enable", enable, "try the card in a child process before any weight is read");
    describe_timeout(options, "timeout");
  }
};

}  // namespace sinew::doctor
