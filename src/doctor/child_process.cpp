#include "doctor/child_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"

namespace sinew::doctor {
namespace {

constexpr int kMessageDescriptor = 3;
constexpr int kPollMs = 5;
constexpr std::int64_t kLongestOutput = 2000;
/// A process that is stuck inside a driver outlasts SIGKILL.
constexpr double kReapingS = 5;

/// Its number is above those that the child is given, even if this process has closed some.
Descriptor file_in_memory() {
  const Descriptor file(memfd_create("sinew-doctor", MFD_CLOEXEC));
  if (!file) fail("Cannot make a file in memory for a check: {}.", std::strerror(errno));
  fcntl(file.get(), F_SETFL, O_APPEND);
  return Descriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, kMessageDescriptor + 1));
}

std::int64_t size_of(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? status.st_size : 0;
}

std::string read_part(const Descriptor& file, std::int64_t begin, std::int64_t end) {
  std::string bytes(std::max<std::int64_t>(end - begin, 0), '\0');
  bytes.resize(std::max<ssize_t>(pread(file.get(), bytes.data(), bytes.size(), begin), 0));
  return bytes;
}

}  // namespace

ChildProcess::ChildProcess(std::vector<std::string> command)
    : messages_(file_in_memory()), output_(file_in_memory()) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) fail("Cannot start a process for a check: {}.", std::strerror(errno));
  // A group of its own, which one signal ends. Both sides make it, as either may be the first.
  setpgid(pid_, pid_);
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(output_.get(), STDOUT_FILENO);
  dup2(output_.get(), STDERR_FILENO);
  dup2(messages_.get(), kMessageDescriptor);
  if (getppid() == parent) execv("/proc/self/exe", words.data());
  _exit(127);
}

ChildProcess::~ChildProcess() {
  kill(-pid_, SIGKILL);
  for (const Stopwatch clock; clock.seconds() < kReapingS; poll(nullptr, 0, 1)) {
    if (waitpid(pid_, nullptr, WNOHANG) != 0) break;
  }
  log::set_status_line({});
}

void ChildProcess::tell_parent(Json message) {
  static_cast<void>(std::fflush(nullptr));
  message["printed_bytes"] = size_of(STDERR_FILENO);
  const std::string line = dump_json(message) + "\n";
  if (write(kMessageDescriptor, line.data(), line.size()) != std::ssize(line)) {
    fail("Cannot report to `sinew doctor`: {}.", std::strerror(errno));
  }
}

std::optional<Json> ChildProcess::next_message() {
  const std::string unread = read_part(messages_, read_bytes_, size_of(messages_.get()));
  const std::size_t length = unread.find('\n');
  if (length == std::string::npos) return std::nullopt;
  read_bytes_ += static_cast<std::int64_t>(length) + 1;
  return parse_json(unread.substr(0, length), "a check's result");
}

std::optional<Json> ChildProcess::receive(double timeout_s) {
  output_begin_ = output_end_;
  for (AwakeClock clock;; poll(nullptr, 0, kPollMs)) {
    if (stop_requested()) fail("Interrupted.");
    // Asked first, since a last message may come just before the end.
    const bool is_over = end().has_value() || clock.seconds() > timeout_s;
    if (std::optional<Json> message = next_message()) {
      output_end_ = message->at("printed_bytes");
      return message;
    }
    if (is_over) break;
  }
  output_end_ = size_of(output_.get());
  return std::nullopt;
}

// It is left unreaped, so that its number still names its group and nobody else's.
std::optional<std::string> ChildProcess::end() const {
  siginfo_t info{};
  if (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return "an unknown status";
  if (info.si_pid == 0) return std::nullopt;
  if (info.si_code == CLD_EXITED) return fmt::format("exit status {}", info.si_status);
  return fmt::format("signal {} ({})", info.si_status, strsignal(info.si_status));
}

std::string ChildProcess::last_output() const {
  const std::int64_t begin = std::max(output_begin_, output_end_ - kLongestOutput);
  std::string text = read_part(output_, begin, output_end_);
  // Half a word may be half a secret, which nothing would recognise.
  if (begin > output_begin_) text.erase(0, text.find_first_of(" \n"));
  return std::string(trim(text));
}

}  // namespace sinew::doctor
