#include "base/log.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "base/log_silence.h"
#include "base/quiet_log.h"
#include "base/ranks.h"
#include "base/system.h"

namespace sinew::log {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

thread_local int silences = 0;

struct Console {
  std::mutex mutex;
  std::string status_line;
  Sink sink;
  Filter filter;
  int quiet_scopes = 0;
};

Console& console() {
  static Console instance;
  return instance;
}

void put(std::string_view text) {
  // There is nowhere left to report a failure to write to stderr.
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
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

}  // namespace

Silence::Silence() { ++silences; }

Silence::~Silence() { --silences; }

bool is_silenced() { return silences > 0; }

void write(Level level, std::string_view message) {
  if (is_silenced()) return;
  constexpr std::array<std::string_view, 3> kLabels{"INFO ", "WARN ", "ERROR"};
  Console& out = console();
  const std::scoped_lock lock(out.mutex);
  if (out.quiet_scopes > 0 && level != Level::kError) return;
  if (out.sink) {
    out.sink(level, message);
    return;
  }
  if (out.filter && !out.filter(level, message)) return;
  put(fmt::format("{}{} {} {}\n{}", out.status_line.empty() ? "" : kEraseLine,
                  kLabels.at(static_cast<std::size_t>(level)), local_time("%H:%M:%S"),
                  without_control_codes(message), out.status_line));
}

void set_sink(Sink sink) {
  const std::scoped_lock lock(console().mutex);
  console().sink = std::move(sink);
}

Quiet::Quiet() {
  const std::scoped_lock lock(console().mutex);
  ++console().quiet_scopes;
}

Quiet::~Quiet() {
  const std::scoped_lock lock(console().mutex);
  --console().quiet_scopes;
}

void set_filter(Filter filter) {
  const std::scoped_lock lock(console().mutex);
  console().filter = std::move(filter);
}

bool is_interactive() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && terminal != nullptr && std::string_view(terminal) != "dumb";
}

void set_status_line(std::string line) {
  Console& out = console();
  const std::scoped_lock lock(out.mutex);
  if (line.empty() && out.status_line.empty()) return;
  if (out.filter && !out.filter(Level::kInfo, line)) return;
  out.status_line = fit_to_terminal(std::move(line));
  put(std::string(kEraseLine) + out.status_line);
}

}  // namespace sinew::log
