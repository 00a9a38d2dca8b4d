#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/json.h"
#include "envs/hover/painter.h"
#include "envs/hover/scalar.h"

namespace sinew::hover {

/// What people are shown of one episode. Its size has a bound, however long the episode.
class FlightLog {
 public:
  /// The most targets that are kept, and the most points between the first and last of a path.
  static constexpr std::int64_t kMostPoints = 600;

  explicit FlightLog(const scalar::Drone& at_start);

  /// After each step that was no fault.
  void add(const scalar::Drone& drone, bool has_crashed);

  /// Valid until the next `add`.
  [[nodiscard]] View view() const;
  /// As docs/hover.md lists it.
  [[nodiscard]] Json outcome() const;

 private:
  using Point = std::array<float, 3>;

  scalar::Drone last_;
  bool has_crashed_ = false;
  double last_arrival_s_ = 0;
  std::int64_t steps_per_point_;
  std::vector<Point> trail_;
  std::vector<Point> path_;
  std::vector<Point> targets_;
};

}  // namespace sinew::hover
