#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/log_output.h"

namespace sinew::log {

/// The present time in UTC, as "2026-12-31T09:38:45.120Z". It is safe in a signal handler.
class Timestamp {
 public:
  Timestamp();
  [[nodiscard]] std::string_view text() const { return {text_.data(), text_.size()}; }

 private:
  std::array<char, 24> text_{};
};

/// A rank's numbered files. A full one is never renamed or changed, so that whatever copies the
/// folder elsewhere sends each line once. While it lives, a crash leaves its signal and its stack
/// in the file, so a process has one at a time. Not thread-safe.
class RotatingFile {
 public:
  /// Goes on in the newest file that `folder` has of this rank. Nothing is made before `append`.
  RotatingFile(fs::path folder, int rank, Rotation rotation);
  ~RotatingFile();
  RotatingFile(const RotatingFile&) = delete;
  RotatingFile& operator=(const RotatingFile&) = delete;

  /// Hands `line` to the system at once. Returns 0 or an errno, after which it may be called again.
  [[nodiscard]] int append(std::string_view line);
  [[nodiscard]] const fs::path& folder() const { return folder_; }

 private:
  [[nodiscard]] int open();
  void close();

  fs::path folder_;
  std::string stem_;
  Rotation rotation_;
  std::int64_t number_ = 1;
  std::int64_t bytes_ = 0;
  int descriptor_ = -1;
};

}  // namespace sinew::log
