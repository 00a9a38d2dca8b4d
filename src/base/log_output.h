#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/files.h"
#include "base/log.h"

// Where the log goes, and in which form. Without these calls it is text on stderr alone.
namespace sinew::log {

/// In the order of `Level`.
inline constexpr std::array<std::string_view, 4> kLevelNames{"debug", "info", "warning", "error"};

/// A rank's files are `PREFIXrank-R.NNNN.log`.
struct Rotation {
  std::string prefix;
  std::int64_t max_bytes = 16'000'000;
  /// The files that are kept, with the one that is being written.
  int count = 8;
};

struct Settings {
  Level console_level = Level::kInfo;
  bool is_json = false;
  /// Whether the console's text names the rank.
  bool names_rank = false;
  /// Nothing: no file is written.
  std::optional<Level> file_level = Level::kDebug;
  /// If not empty, it takes the place of the one that `open_file` is given.
  fs::path folder;
  Rotation rotation;
};

/// Starts a command's log. Its first lines are kept in memory until `open_file`.
void begin(Settings settings);
/// Closes the file, and goes back to the default settings.
void end();

/// Who this process is in its job.
void set_rank(int rank, int node);

/// Writes the kept lines, and all later ones, to this rank's file in `folder`, and returns the
/// folder that is used. That is empty if there is no file: before `begin`, or by its settings. A
/// file that cannot be written gets one warning, and never fails the caller.
fs::path open_file(const fs::path& folder);

/// Puts an error into the file alone, for one that is printed later or by another process. It is
/// not written a second time when it is logged.
void record_error(std::string_view message);

/// Whether `folder` holds log files and no other, as after a command that has failed early.
bool holds_only_logs(const fs::path& folder);

}  // namespace sinew::log
