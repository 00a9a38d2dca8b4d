#include "base/log_file.h"

#include <execinfo.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <csignal>
#include <map>

namespace sinew::log {
namespace {

struct CrashSignal {
  int number;
  std::string_view name;
  struct sigaction outer{};
};

std::array<CrashSignal, 5> crash_signals{{{SIGSEGV, "a bad memory access"},
                                          {SIGBUS, "a bus error, as on a file cut short"},
                                          {SIGABRT, "an abort"},
                                          {SIGILL, "an instruction that this processor lacks"},
                                          {SIGFPE, "an arithmetic error"}}};
std::atomic<int> crash_descriptor = -1;
/// A forked child's crash is not this process's.
std::atomic<pid_t> crash_owner;

/// It takes no lock and allocates nothing.
void note_crash(int number) {
  const CrashSignal& crash = *std::ranges::find(crash_signals, number, &CrashSignal::number);
  if (const int file = crash_descriptor; file >= 0 && crash_owner == getpid()) {
    std::array<char, 256> line{};
    const auto text = fmt::format_to_n(line.data(), line.size(),
                                       "{} ERROR The process crashed with signal {} ({}), in:\n",
                                       Timestamp().text(), number, crash.name);
    if (::write(file, line.data(), text.size) > 0) {
      std::array<void*, 64> frames{};
      backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), file);
    }
  }
  sigaction(number, &crash.outer, nullptr);
  static_cast<void>(std::raise(number));
}

struct LogName {
  std::string stem;
  std::int64_t number = 0;
};

std::optional<LogName> parse_log_name(const fs::path& path) {
  const std::string digits = path.stem().extension().string();
  LogName name{.stem = path.stem().stem().string()};
  if (path.extension() != ".log" || digits.size() < 5 || digits.size() > 16 ||
      digits.find_first_not_of("0123456789", 1) != std::string::npos ||
      name.stem.find("rank-") == std::string::npos) {
    return std::nullopt;
  }
  std::from_chars(digits.data() + 1, digits.data() + digits.size(), name.number);
  return name;
}

std::map<std::int64_t, fs::path> numbered_files(const fs::path& folder, std::string_view stem) {
  std::map<std::int64_t, fs::path> files;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), last; at != last; at.increment(error)) {
    const std::optional<LogName> name = parse_log_name(at->path());
    if (name && name->stem == stem) files[name->number] = at->path();
  }
  return files;
}

}  // namespace

Timestamp::Timestamp() {
  namespace chrono = std::chrono;
  const auto now = chrono::floor<chrono::milliseconds>(chrono::system_clock::now());
  const auto midnight = chrono::floor<chrono::days>(now);
  const chrono::year_month_day date(midnight);
  const chrono::hh_mm_ss time(now - midnight);
  fmt::format_to_n(text_.data(), text_.size(), "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z",
                   static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                   static_cast<unsigned>(date.day()), time.hours().count(), time.minutes().count(),
                   time.seconds().count(), time.subseconds().count());
}

RotatingFile::RotatingFile(fs::path folder, int rank, Rotation rotation)
    : folder_(std::move(folder)),
      stem_(fmt::format("{}rank-{}", rotation.prefix, rank)),
      rotation_(std::move(rotation)) {
  if (const auto files = numbered_files(folder_, stem_); !files.empty()) {
    number_ = files.rbegin()->first;
  }
  // The first call loads a library, which a signal handler must not do.
  void* frame = nullptr;
  backtrace(&frame, 1);
  crash_owner = getpid();
  struct sigaction action{};
  action.sa_handler = note_crash;
  for (CrashSignal& crash : crash_signals) sigaction(crash.number, &action, &crash.outer);
}

RotatingFile::~RotatingFile() {
  for (const CrashSignal& crash : crash_signals) sigaction(crash.number, &crash.outer, nullptr);
  close();
}

int RotatingFile::append(std::string_view line) {
  if (const int error = descriptor_ < 0 ? open() : 0) return error;
  if (bytes_ > 0 && bytes_ + std::ssize(line) > rotation_.max_bytes) {
    close();
    ++number_;
    if (const int error = open()) return error;
  }
  while (!line.empty()) {
    const ssize_t written = ::write(descriptor_, line.data(), line.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) {
      const int error = written < 0 ? errno : ENOSPC;
      close();
      return error;
    }
    bytes_ += written;
    line.remove_prefix(written);
  }
  return 0;
}

int RotatingFile::open() {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) return error.value();
  for (const auto& [number, path] : numbered_files(folder_, stem_)) {
    if (number <= number_ - rotation_.count) fs::remove(path, error);
  }
  const fs::path path = folder_ / fmt::format("{}.{:04}.log", stem_, number_);
  descriptor_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) return errno;
  crash_descriptor = descriptor_;
  bytes_ = lseek(descriptor_, 0, SEEK_END);
  // A full disk may have cut the last line short.
  if (char last = '\n'; bytes_ > 0 && pread(descriptor_, &last, 1, bytes_ - 1) == 1 &&
                        last != '\n' && ::write(descriptor_, "\n", 1) == 1) {
    ++bytes_;
  }
  return 0;
}

void RotatingFile::close() {
  crash_descriptor = -1;
  if (descriptor_ >= 0) ::close(std::exchange(descriptor_, -1));
}

bool holds_only_logs(const fs::path& folder) {
  bool has_logs = false;
  std::error_code error;
  for (fs::recursive_directory_iterator at(folder, error), last; at != last; at.increment(error)) {
    if (!at->is_symlink(error) && at->is_directory(error)) continue;
    if (!parse_log_name(at->path())) return false;
    has_logs = true;
  }
  return has_logs && !error;
}

}  // namespace sinew::log
