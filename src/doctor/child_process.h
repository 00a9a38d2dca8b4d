#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "parallel/channel.h"

namespace sinew::doctor {

/// This program, started afresh, whose messages and output are collected. It and the processes that
/// it starts are killed with this object, and it dies with the thread that made it.
class ChildProcess {
 public:
  /// `command` is its whole argv.
  explicit ChildProcess(std::vector<std::string> command);
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  /// Called in the child, with an object.
  static void tell_parent(Json message);

  /// The next message. Nothing if the child ends first, or is silent for `timeout_s`, in which
  /// Ctrl-Z does not count. Fails if `stop_requested`.
  std::optional<Json> receive(double timeout_s);
  /// How it has ended, such as "signal 11 (Segmentation fault)". Nothing while it runs.
  [[nodiscard]] std::optional<std::string> end() const;
  /// The end of what it printed while `receive` last waited for it.
  [[nodiscard]] std::string last_output() const;

 private:
  std::optional<Json> next_message();

  /// Files in memory, which unlike pipes never make the child wait.
  Descriptor messages_;
  Descriptor output_;
  std::int64_t read_bytes_ = 0;
  /// The part of `output_` that `last_output` is taken from.
  std::int64_t output_begin_ = 0;
  std::int64_t output_end_ = 0;
  pid_t pid_ = 0;
};

}  // namespace sinew::doctor
