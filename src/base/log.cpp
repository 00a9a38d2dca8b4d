#include "base/log.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <vector>

#include "base/json.h"
#include "base/log_file.h"
#include "base/log_output.h"
#include "base/log_silence.h"
#include "base/quiet_log.h"
#include "base/ranks.h"
#include "base/secrets.h"
#include "base/system.h"

namespace sinew::log {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr std::size_t kMostKeptLines = 10'000;

thread_local int silences = 0;

struct Outputs {
  std::mutex mutex;
  Settings settings;
  int rank = 0;
  int node = 0;
  int quiet_scopes = 0;

  std::string status_line;
  Sink sink;
  Filter filter;

  /// Has a value from `begin` until the file is opened.
  std::optional<std::vector<std::string>> kept;
  std::optional<RotatingFile> file;
  bool has_warned_of_file = false;
  std::string recorded_error;
};

Outputs& outputs() {
  static Outputs instance;
  return instance;
}

void put(std::string_view text) {
  // There is nowhere left to report a failure to write to stderr.
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

std::string_view label_of(Level level) {
  constexpr std::array<std::string_view, 4> kLabels{"DEBUG", "INFO ", "WARN ", "ERROR"};
  return kLabels.at(static_cast<std::size_t>(level));
}

/// Messages quote users' text, which must not be able to drive the terminal.
std::string without_control_codes(std::string_view text) {
  std::string shown;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if ((code < 0x20 && c != '\n' && c != '\t') || code == 0x7f) {
      shown += fmt::format("\\x{:02x}", code);
    } else {
      shown += c;
    }
  }
  return shown;
}

/// A line that wraps cannot be erased.
std::string fit_to_terminal(std::string line) {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 &&
      line.size() >= size.ws_col) {
    line.resize(size.ws_col - 1U);
  }
  return line;
}

std::string console_line(const Outputs& out, Level level, std::string_view message) {
  if (out.settings.is_json) {
    return dump_json({{"time", Timestamp().text()},
                      {"level", kLevelNames.at(static_cast<std::size_t>(level))},
                      {"rank", out.rank},
                      {"node", out.node},
                      {"message", message},
                      {"version", 1}});
  }
  return fmt::format("{} {} {}{}", label_of(level), local_time("%H:%M:%S"),
                     out.settings.names_rank ? fmt::format("[rank {}] ", out.rank) : "",
                     without_control_codes(message));
}

void to_console(const Outputs& out, Level level, std::string_view message) {
  if (out.sink) {
    if (level >= out.settings.console_level) out.sink(level, message);
    return;
  }
  // The filter comes first, since it may pass the message on to a rank with other settings.
  if ((out.filter && !out.filter(level, message)) || level < out.settings.console_level) return;
  put(fmt::format("{}{}\n{}", out.status_line.empty() ? "" : kEraseLine,
                  console_line(out, level, message), out.status_line));
}

void append_line(Outputs& out, std::string line) {
  if (!out.file) {
    if (out.kept && out.kept->size() < kMostKeptLines) out.kept->push_back(std::move(line));
    return;
  }
  const int error = out.file->append(line);
  if (error == 0 || std::exchange(out.has_warned_of_file, true)) return;
  to_console(out, Level::kWarning,
             redacted(fmt::format("Cannot write the log to {}: {}. The run goes on, and the file "
                                  "will lack some lines. --log.dir names another folder.",
                                  out.file->folder(), std::generic_category().message(error))));
}

void to_file(Outputs& out, Level level, std::string_view message) {
  if (!out.settings.file_level || level < *out.settings.file_level) return;
  if (level == Level::kError && std::exchange(out.recorded_error, message) == message) return;
  append_line(out, fmt::format("{} {} {}\n", Timestamp().text(), label_of(level),
                               without_control_codes(message)));
}

void start_over(Outputs& out, Settings settings) {
  out.settings = std::move(settings);
  out.kept.reset();
  out.file.reset();
  out.has_warned_of_file = false;
  out.recorded_error.clear();
}

}  // namespace

Silence::Silence() { ++silences; }

Silence::~Silence() { --silences; }

bool is_silenced() { return silences > 0; }

void write(Level level, std::string_view message) {
  if (is_silenced()) return;
  const std::string shown = redacted(message);
  Outputs& out = outputs();
  const std::scoped_lock lock(out.mutex);
  if (out.quiet_scopes > 0 && level != Level::kError) return;
  // The file first, since stderr may block.
  to_file(out, level, shown);
  to_console(out, level, shown);
}

void record_error(std::string_view message) {
  const std::string shown = redacted(message);
  const std::scoped_lock lock(outputs().mutex);
  to_file(outputs(), Level::kError, shown);
}

void begin(Settings settings) {
  Outputs& out = outputs();
  const std::scoped_lock lock(out.mutex);
  start_over(out, std::move(settings));
  if (out.settings.file_level) out.kept.emplace();
}

void end() {
  const std::scoped_lock lock(outputs().mutex);
  start_over(outputs(), {});
}

void set_rank(int rank, int node) {
  const std::scoped_lock lock(outputs().mutex);
  outputs().rank = rank;
  outputs().node = node;
}

fs::path open_file(const fs::path& folder) {
  Outputs& out = outputs();
  const std::scoped_lock lock(out.mutex);
  if (auto kept = std::exchange(out.kept, std::nullopt)) {
    const fs::path& named = out.settings.folder;
    out.file.emplace(named.empty() ? folder : named, out.rank, out.settings.rotation);
    for (std::string& line : *kept) append_line(out, std::move(line));
  }
  return out.file ? out.file->folder() : fs::path();
}

void set_sink(Sink sink) {
  const std::scoped_lock lock(outputs().mutex);
  outputs().sink = std::move(sink);
}

Quiet::Quiet() {
  const std::scoped_lock lock(outputs().mutex);
  ++outputs().quiet_scopes;
}

Quiet::~Quiet() {
  const std::scoped_lock lock(outputs().mutex);
  --outputs().quiet_scopes;
}

void set_filter(Filter filter) {
  const std::scoped_lock lock(outputs().mutex);
  outputs().filter = std::move(filter);
}

bool is_interactive() {
  const char* terminal = std::getenv("TERM");
  if (isatty(STDERR_FILENO) != 1 || terminal == nullptr || std::string_view(terminal) == "dumb") {
    return false;
  }
  const std::scoped_lock lock(outputs().mutex);
  const Settings& settings = outputs().settings;
  // Several ranks cannot share the last line.
  return !settings.is_json && !settings.names_rank && settings.console_level <= Level::kInfo;
}

void set_status_line(std::string line) {
  if (!line.empty()) line = without_control_codes(redacted(line));
  Outputs& out = outputs();
  const std::scoped_lock lock(out.mutex);
  if (line.empty() && out.status_line.empty()) return;
  if (out.filter && !out.filter(Level::kInfo, line)) return;
  out.status_line = fit_to_terminal(std::move(line));
  put(std::string(kEraseLine) + out.status_line);
}

}  // namespace sinew::log
