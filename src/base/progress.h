#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

namespace sinew {

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// A bar with rate and time left on a terminal; a plain line every few seconds elsewhere.
/// Thread-safe. Work that ends within half a second prints nothing.
class Progress {
 public:
  /// `unit` is plural ("steps"). `done` is work finished earlier, which the rate leaves out.
  Progress(std::string label, std::int64_t total, std::string unit, std::int64_t done = 0);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance(std::int64_t count = 1);
  /// Text shown after the figures, such as the current loss.
  void set_note(std::string note);

 private:
  void show(double elapsed_s);

  std::string label_;
  std::string unit_;
  std::string note_;
  std::int64_t total_;
  std::int64_t first_;
  std::int64_t done_;
  double next_update_s_;
  Stopwatch clock_;
  std::mutex mutex_;
};

/// "42s", "3m05s" or "2h10m".
std::string format_duration(double seconds);
/// "512 B", "3.2 MB" or "14.5 GB", in powers of 1000.
std::string format_bytes(double bytes);

}  // namespace sinew
