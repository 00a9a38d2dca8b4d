#include "base/progress.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include "base/log.h"
#include "base/ranks.h"

namespace sinew {
namespace {

constexpr double kQuietStartS = 0.5;
constexpr double kRedrawS = 0.1;
constexpr double kPlainLineS = 15;
constexpr int kBarWidth = 20;

std::atomic<std::int64_t> activity;

}  // namespace

void note_activity() { ++activity; }

std::int64_t activity_count() { return activity; }

Progress::Progress(std::string label, std::int64_t total, std::string unit, std::int64_t done)
    : label_(std::move(label)),
      unit_(std::move(unit)),
      total_(total),
      first_(done),
      done_(done),
      next_update_s_(log::is_interactive() ? kQuietStartS : kPlainLineS) {}

Progress::~Progress() { log::set_status_line({}); }

void Progress::advance(std::int64_t count) {
  note_activity();
  const std::scoped_lock lock(mutex_);
  done_ += count;
  if (const double elapsed_s = clock_.seconds(); elapsed_s >= next_update_s_) show(elapsed_s);
}

void Progress::set_note(std::string note) {
  const std::scoped_lock lock(mutex_);
  note_ = std::move(note);
}

void Progress::show(double elapsed_s) {
  const double rate = static_cast<double>(done_ - first_) / elapsed_s;
  const auto remaining = static_cast<double>(std::max<std::int64_t>(total_ - done_, 0));
  const std::string figures = fmt::format(
      "{}/{}, {:.{}f} {}/s, {} left{}{}", done_, total_, rate, rate < 100 ? 2 : 0, unit_,
      rate > 0 ? format_duration(remaining / rate) : "?", note_.empty() ? "" : ", ", note_);
  if (log::is_interactive()) {
    const auto filled = static_cast<std::size_t>(std::clamp<std::int64_t>(
        kBarWidth * done_ / std::max<std::int64_t>(total_, 1), 0, kBarWidth));
    log::set_status_line(
        fmt::format("{} [{:-<{}}] {}", label_, std::string(filled, '#'), kBarWidth, figures));
    next_update_s_ = elapsed_s + kRedrawS;
  } else {
    log::info("{} {}", label_, figures);
    // Long jobs report less often, so that a week's log stays readable.
    next_update_s_ = elapsed_s + std::max(kPlainLineS, elapsed_s / 20);
  }
}

std::string format_duration(double seconds) {
  const auto whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole % 3600 / 60);
}

std::string format_bytes(double bytes) {
  constexpr std::array<std::string_view, 5> kUnits{"B", "kB", "MB", "GB", "TB"};
  std::size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits.at(unit));
}

}  // namespace sinew
