#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "support/support.h"

namespace sinew::test {

/// Runs the present test again in `count` processes, which are the ranks of one job, and returns
/// false once they have ended. In them it returns true, with `world()` joined until the test ends.
/// A failure on any rank fails the test. If a test calls it several times, a rank gets true only
/// from the call that started it.
bool runs_as_rank(int count);

/// Like `runs_as_rank`, for a job with these `flags` that must fail with a message which holds
/// every one of `parts`.
bool fails_as_rank(const std::vector<std::string>& flags,
                   std::initializer_list<std::string_view> parts);

/// False in the process that starts the ranks.
bool is_rank();

/// An empty folder for the present test, the same in all its processes.
fs::path shared_folder();

struct Finished {
  /// 128 + N after signal N.
  int status = 0;
  std::string out;
  std::string err;
};

/// The real `sinew` program, which the test's target must depend on. It is killed with this object.
class Program {
 public:
  /// `variables` are "NAME=value".
  explicit Program(std::vector<std::string> arguments, std::vector<std::string> variables = {});
  ~Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Waits until stderr holds `text`, and returns all of it. Throws if that takes a minute.
  std::string wait_for_log(std::string_view text) const;
  /// Throws if that takes two minutes.
  Finished wait();

 private:
  TemporaryFolder folder_;
  pid_t pid_ = 0;
};

inline Finished run_sinew(std::vector<std::string> arguments,
                          std::vector<std::string> variables = {}) {
  return Program(std::move(arguments), std::move(variables)).wait();
}

}  // namespace sinew::test
