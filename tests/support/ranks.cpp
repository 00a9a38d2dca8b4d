#include "support/ranks.h"

#include <ATen/Parallel.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio_ext.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <thread>

#include "base/progress.h"
#include "parallel/job.h"
#include "parallel/supervisor.h"

namespace sinew::test {
namespace {

constexpr const char* kCallVariable = "SINEW_TEST_CALL";
constexpr const char* kFolderVariable = "SINEW_TEST_FOLDER";

/// What lasts as long as one test.
struct TestState {
  int calls = 0;
  std::optional<TemporaryFolder> folder;
  std::optional<Membership> membership;
};

TestState state;

class EndOfTest : public ::testing::EmptyTestEventListener {
  void OnTestEnd(const ::testing::TestInfo& test) override {
    Outcome outcome;
    for (int i = 0; i < test.result()->total_part_count(); ++i) {
      const ::testing::TestPartResult& part = test.result()->GetTestPartResult(i);
      if (!part.failed()) continue;
      outcome.status = 1;
      outcome.message += fmt::format("\n{}:{}: {}", part.file_name() ? part.file_name() : "",
                                     part.line_number(), part.message());
    }
    if (state.membership) state.membership->leave(outcome);
    state.membership.reset();
    state.folder.reset();
    state.calls = 0;
  }
};

[[maybe_unused]] const bool kIsListening = [] {
  ::testing::UnitTest::GetInstance()->listeners().Append(new EndOfTest);
  return true;
}();

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

Launch plan_ranks(const LaunchOptions& options) {
  return detect_launch(options, [](const char*) { return std::string(); });
}

bool joins_if_called(int count) {
  if (std::to_string(state.calls++) != process_variable(kCallVariable)) return false;
  at::set_num_threads(1);
  // A job of one rank has nobody to meet, and prints its failures like any other test.
  if (count == 1) return true;
  // GoogleTest's banner is still in the buffer.
  __fpurge(stdout);
  static_cast<void>(std::freopen("/dev/null", "w", stdout));
  state.membership.emplace(detect_launch({}));
  return true;
}

Outcome run_ranks(const Launch& launch) {
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  // Ranks that fail leave their temporary files behind.
  const TemporaryFolder temporary;
  return supervise(
      launch,
      {"rank", fmt::format("--gtest_filter={}.{}", test.test_suite_name(), test.name()),
       "--gtest_brief=1", "--gtest_repeat=1", "--gtest_also_run_disabled_tests",
       // Ranks would race for one report file, and be counted as tests of their own.
       "--gtest_output="},
      {fmt::format("{}={}", kCallVariable, state.calls++),
       fmt::format("TMPDIR={}", temporary.path()),
       fmt::format("{}={}", kFolderVariable, shared_folder())});
}

}  // namespace

bool is_rank() { return !process_variable(kCallVariable).empty(); }

fs::path shared_folder() {
  if (is_rank()) return process_variable(kFolderVariable);
  if (!state.folder) state.folder.emplace();
  return state.folder->path();
}

bool runs_as_rank(int count) {
  if (is_rank()) return joins_if_called(count);
  Launch launch = plan_ranks({.nproc = std::max(count, 2), .stall_timeout = 60});
  launch.size = launch.ranks_to_start = count;
  const Outcome outcome = run_ranks(launch);
  if (outcome.status != 0) ADD_FAILURE() << "With " << count << " ranks: " << outcome.message;
  return false;
}

bool fails_as_rank(const std::vector<std::string>& flags,
                   std::initializer_list<std::string_view> parts) {
  const Launch launch = plan_ranks(LaunchOptions::among(flags));
  if (is_rank()) return joins_if_called(launch.size);
  const Outcome outcome = run_ranks(launch);
  EXPECT_NE(outcome.status, 0);
  EXPECT_TRUE(contains(outcome.message, parts));
  return false;
}

Program::Program(std::vector<std::string> arguments, std::vector<std::string> variables) {
  arguments.insert(arguments.begin(), SINEW_PROGRAM);
  for (char** each = environ; *each != nullptr; ++each) variables.emplace_back(*each);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const fs::path out = folder_ / "out";
  const fs::path err = folder_ / "err";
  constexpr int kMode = O_WRONLY | O_CREAT | O_APPEND;
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out.c_str(), kMode, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err.c_str(), kMode, 0600);
  const int error = posix_spawn(&pid_, SINEW_PROGRAM, &actions, nullptr,
                                pointers_to(arguments).data(), pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("Cannot start {}: error {}", SINEW_PROGRAM, error);
}

Program::~Program() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Program::wait_for_log(std::string_view text) const {
  for (const Stopwatch clock;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    std::string log = read_file(folder_ / "err");
    if (log.find(text) != std::string::npos) return log;
    if (clock.seconds() > 60) fail("\"{}\" has not appeared in: {}", text, log);
  }
}

Finished Program::wait() {
  int status = 0;
  for (const Stopwatch clock; waitpid(pid_, &status, WNOHANG) != pid_;) {
    if (clock.seconds() > 120) fail("The program has not ended: {}", read_file(folder_ / "err"));
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  pid_ = 0;
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          .out = read_file(folder_ / "out"),
          .err = read_file(folder_ / "err")};
}

}  // namespace sinew::test
