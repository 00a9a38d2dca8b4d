#include "parallel/supervisor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <optional>
#include <sstream>

#include "base/log_output.h"
#include "base/secrets.h"
#include "parallel/channel.h"
#include "parallel/coordinator.h"
#include "parallel/last_task.h"

namespace sinew {
namespace {

/// For the other ranks to end by themselves, once one has failed.
constexpr double kGraceS = 1;
constexpr std::array kWatchedSignals{SIGINT, SIGTERM, SIGCHLD};

/// A rank's report is one of these bytes, a text and a zero.
enum class Report : char { kFailure = 'F', kLogFolder = 'L' };

std::atomic<int> sigints_seen;
std::atomic<int> stop_signal;

void count_signal(int number) {
  if (number == SIGINT) ++sigints_seen;
  if (number != SIGCHLD) stop_signal = number;
}

bool send_report(const Launch& launch, Report kind, std::string_view text) {
  const std::string record = static_cast<char>(kind) + std::string(text) + '\0';
  return launch.report >= 0 && write(launch.report, record.data(), record.size()) >= 0;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// The ranks stay in this process group, so that Ctrl-C and Ctrl-Z reach them all.
pid_t start_rank_process(const Launch& launch, std::vector<std::string> command,
                         std::vector<std::string> variables) {
  // Of two variables with one name, the first counts.
  variables.push_back(fmt::format("{}={}", kLaunchVariable, dump_json(launch.to_json())));
  for (char** each = environ; *each != nullptr; ++each) variables.emplace_back(*each);
  const std::vector<char*> words = pointers_to(command);
  const std::vector<char*> environment = pointers_to(variables);
  const fs::path program = fs::read_symlink("/proc/self/exe");
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) {
    fail("Cannot start rank {}: {}. Lower --nproc.", launch.rank, std::strerror(errno));
  }
  if (child > 0) return child;
  for (const int number : kWatchedSignals) static_cast<void>(std::signal(number, SIG_DFL));
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int descriptor : {launch.listener, launch.report}) fcntl(descriptor, F_SETFD, 0);
  if (getppid() == parent) execve(program.c_str(), words.data(), environment.data());
  _exit(127);
}

class Supervisor {
 public:
  explicit Supervisor(Launch launch) : launch_(std::move(launch)) {
    sigints_seen = 0;
    stop_signal = 0;
    struct sigaction action{};
    action.sa_handler = count_signal;
    for (std::size_t i = 0; i < kWatchedSignals.size(); ++i) {
      sigaction(kWatchedSignals.at(i), &action, &outer_.at(i));
    }
  }

  ~Supervisor() {
    for (const Child& child : children_) kill(child.pid, SIGKILL);
    for (const Child& child : children_) {
      while (waitpid(child.pid, nullptr, 0) < 0 && errno == EINTR) continue;
    }
    for (std::size_t i = 0; i < kWatchedSignals.size(); ++i) {
      sigaction(kWatchedSignals.at(i), &outer_.at(i), nullptr);
    }
  }

  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  void start(const std::vector<std::string>& command, const std::vector<std::string>& variables) {
    Descriptor listener;
    if (launch_.rank == 0 && launch_.meeting == Launch::Meeting::kPort) {
      listener = listen_for(launch_.host, launch_.port);
      launch_.port = port_of(listener);
    }
    fcntl(report_.get(), F_SETFL, O_APPEND);
    for (int index = 0; index < launch_.ranks_to_start; ++index) {
      Launch own = launch_;
      own.rank += index;
      own.listener = index == 0 ? listener.get() : -1;
      own.report = report_.get();
      children_.push_back({.pid = start_rank_process(own, command, variables), .rank = own.rank});
    }
  }

  Outcome watch() {
    AwakeClock clock;
    bool has_passed_on = false;
    while (true) {
      now_s_ = clock.seconds();
      std::erase_if(children_, [this](Child& child) { return has_ended(child); });
      if (sigints_seen > 1) return {.status = 128 + SIGINT};
      const bool is_past_grace = failed_s_ && now_s_ - *failed_s_ > kGraceS;
      if (children_.empty() || (is_past_grace && !LastTask::is_running(report_.get()))) break;
      if (stop_signal != 0 && !std::exchange(has_passed_on, true)) {
        // A rank may have had the terminal's SIGINT, and would take another as the second.
        for (const Child& child : children_) kill(child.pid, SIGTERM);
      }
      poll(nullptr, 0, AwakeClock::kTickMs);
    }
    if (death_) return diagnosis(*death_, dead_rank_);
    std::string reported = first_report(Report::kFailure);
    if (reported.empty()) return diagnosis(failure_, failed_rank_);
    return {.status = failure_.status, .message = std::move(reported)};
  }

 private:
  struct Child {
    pid_t pid;
    int rank;
    std::optional<double> stopped_s;
  };

  bool has_ended(Child& child) {
    int status = 0;
    const bool has_changed = waitpid(child.pid, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0;
    const auto who = [&] {
      return fmt::format("Rank {} (on {}, process {})", child.rank, host_name(), child.pid);
    };
    if (!has_changed) {
      // The other ranks notice first, unless they are all on other nodes or have not met yet.
      if (child.stopped_s && now_s_ - *child.stopped_s > launch_.rank_timeout_s + kGraceS) {
        note_failure(child.rank, {1, silent_message(who(), launch_.rank_timeout_s)});
      }
      return false;
    }
    child.stopped_s = WIFSTOPPED(status) ? std::optional(now_s_) : std::nullopt;
    if (WIFSIGNALED(status)) {
      note_death(child.rank, who(), WTERMSIG(status));
    } else if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
      // With 1 and 2, a rank has said why.
      const int code = WEXITSTATUS(status);
      note_failure(child.rank,
                   {code, code > 2 ? fmt::format("{} ended with status {}.", who(), code) : ""});
    }
    return WIFSIGNALED(status) || WIFEXITED(status);
  }

  void note_failure(int rank, Outcome outcome) {
    if (failed_s_) return;
    failed_rank_ = rank;
    failed_s_ = now_s_;
    failure_ = std::move(outcome);
  }

  void note_death(int rank, const std::string& who, int number) {
    if (failed_s_ && (death_ || number == SIGALRM)) return;
    note_failure(rank, {});
    dead_rank_ = rank;
    if (stop_signal != 0 && (number == SIGINT || number == SIGTERM)) {
      death_ = {.status = 128 + stop_signal};
      return;
    }
    death_ = {
        .status = 1,
        .message = fmt::format(
            "{} was ended by signal {} ({}), so the job ends.{}", who, number, strsignal(number),
            number == SIGKILL ? " If nobody killed it, the node ran out of memory." : "")};
  }

  /// What only this process knows of a rank goes into that rank's file.
  [[nodiscard]] Outcome diagnosis(const Outcome& outcome, int rank) const {
    if (outcome.message.empty()) return outcome;
    log::set_rank(rank, launch_.node);
    if (const fs::path folder = first_report(Report::kLogFolder); !folder.empty()) {
      log::open_file(folder);
    }
    return outcome;
  }

  [[nodiscard]] std::string first_report(Report kind) const {
    std::string text(std::max<off_t>(lseek(report_.get(), 0, SEEK_END), 0), '\0');
    if (pread(report_.get(), text.data(), text.size(), 0) < 0) return {};
    std::istringstream records(text);
    for (std::string record; std::getline(records, record, '\0');) {
      if (record.starts_with(static_cast<char>(kind))) return record.substr(1);
    }
    return {};
  }

  Launch launch_;
  std::array<struct sigaction, kWatchedSignals.size()> outer_{};
  Descriptor report_{memfd_create("sinew-report", MFD_CLOEXEC)};
  /// Those that still run.
  std::vector<Child> children_;
  double now_s_ = 0;
  std::optional<double> failed_s_;
  Outcome failure_;
  int failed_rank_ = 0;
  /// Of the first rank that a signal has ended. The other ranks only know that it is gone.
  std::optional<Outcome> death_;
  int dead_rank_ = 0;
};

}  // namespace

Outcome supervise(Launch launch, const std::vector<std::string>& command,
                  const std::vector<std::string>& variables) {
  Supervisor supervisor(std::move(launch));
  supervisor.start(command, variables);
  return supervisor.watch();
}

void report_failure(const Launch& launch, std::string_view message) {
  log::record_error(message);
  if (!send_report(launch, Report::kFailure, redacted(message))) {
    log::write(log::Level::kError, message);
  }
}

void report_log_folder(const Launch& launch, const fs::path& folder) {
  if (!folder.empty()) send_report(launch, Report::kLogFolder, folder.string());
}

}  // namespace sinew
