#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/json.h"
#include "eval/results.h"

namespace sinew {

/// A part of the score that any simulator gets by putting a number or a boolean in its outcomes.
struct OutcomeFigure {
  /// In `Env::outcome`.
  std::string_view key;
  /// Of the mean, in `eval_info.json`.
  std::string_view name;
  /// For people.
  std::string_view label;
  std::string_view unit;
  int decimals = 1;
  /// Turns the mean into that unit.
  double factor = 1;
  /// Where an episode's value is itself a mean: the key that counts what it is the mean of.
  std::string_view weight_key;

  /// Empty if the episode has none.
  [[nodiscard]] std::optional<double> value_in(const EpisodeResult& episode) const;
  /// "0.84 s".
  [[nodiscard]] std::string format(double value) const;
};

inline constexpr OutcomeFigure kTargetsReached{
    .key = "targets_reached", .name = "avg_targets_reached", .label = "Targets reached"};
inline constexpr OutcomeFigure kTimeToTarget{.key = "time_to_target_s",
                                             .name = "avg_time_to_target_s",
                                             .label = "Time to target",
                                             .unit = " s",
                                             .decimals = 2,
                                             .weight_key = kTargetsReached.key};
inline constexpr OutcomeFigure kCrashRate{
    .key = "crashed", .name = "pc_crash", .label = "Crash rate", .unit = "%", .factor = 100};
inline constexpr std::array kOutcomeFigures{kTargetsReached, kTimeToTarget, kCrashRate};

/// The keys of an outcome that hold lists of [x, y, z]: where the robot went, and where it was
/// sent.
inline constexpr const char* kPathKey = "path";
inline constexpr const char* kTargetsKey = "targets";
/// So many of a task's first episodes keep those.
inline constexpr std::int64_t kEpisodesWithPaths = 8;

/// The means by name, of those figures for which some episode has a value.
std::map<std::string, double> outcome_figures(std::span<const EpisodeResult> episodes);

/// "Targets reached: 17.3. Crash rate: 0.4%.", or nothing.
std::string format_figures(const std::map<std::string, double>& figures);

Json without_paths(Json outcome);

}  // namespace sinew
