#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fmt/std.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

/// Logs go to stderr, above the progress bar if one is showing, and to the file of a run that keeps
/// one. Secrets are taken out first. All calls are thread-safe.
namespace sinew::log {

enum class Level : std::uint8_t { kDebug, kInfo, kWarning, kError };

void write(Level level, std::string_view message);

/// For whoever has to find out later what went wrong. The console leaves it out unless asked.
template <class... Args>
void debug(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::kDebug, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void info(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::kInfo, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::kWarning, fmt::format(message, std::forward<Args>(args)...));
}

/// Sends messages to `sink` in place of stderr, or to stderr again if it is empty.
using Sink = std::function<void(Level, std::string_view)>;
void set_sink(Sink sink);

/// Whether the log goes as text to a terminal that can redraw a line.
bool is_interactive();

/// Keeps `line` at the bottom of the terminal until it is replaced; an empty one removes it.
void set_status_line(std::string line);

}  // namespace sinew::log
