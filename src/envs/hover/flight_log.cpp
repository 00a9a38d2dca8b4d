#include "envs/hover/flight_log.h"

#include <algorithm>
#include <cmath>

namespace sinew::hover {
namespace {

std::array<float, 3> point_at(const scalar::Vector& place) { return {place.x, place.y, place.z}; }

Json to_the_millimetre(const std::vector<std::array<float, 3>>& points) {
  // Adding zero turns -0 into 0.
  const auto round = [](double metres) { return (std::round(metres * 1000) / 1000) + 0.0; };
  Json rows = Json::array();
  for (const auto& [x, y, z] : points) rows.push_back({round(x), round(y), round(z)});
  return rows;
}

}  // namespace

FlightLog::FlightLog(const scalar::Drone& at_start)
    : last_(at_start),
      steps_per_point_(std::max<std::int64_t>(
          kFps / 10, (std::lround(at_start.step_limit) + kMostPoints - 1) / kMostPoints)),
      trail_{point_at(at_start.position)},
      path_{point_at(at_start.position)},
      targets_{point_at(at_start.target)} {}

void FlightLog::add(const scalar::Drone& drone, bool has_crashed) {
  if (last_.has_arrived > 0 && std::ssize(targets_) < kMostPoints) {
    targets_.push_back(point_at(drone.target));
  }
  if (drone.has_arrived > 0) last_arrival_s_ = static_cast<double>(drone.steps) / kFps;
  if (std::lround(drone.steps) % steps_per_point_ == 0 && std::ssize(path_) <= kMostPoints) {
    path_.push_back(point_at(drone.position));
  }
  if (trail_.size() == 2 * View::kTrailLength) {
    trail_.erase(trail_.begin(), trail_.begin() + View::kTrailLength);
  }
  trail_.push_back(point_at(drone.position));
  last_ = drone;
  has_crashed_ = has_crashed;
}

View FlightLog::view() const {
  const auto& [w, x, y, z] = last_.attitude;
  return {.position = point_at(last_.position),
          .quaternion = {w, x, y, z},
          .target = point_at(last_.target),
          .trail = trail_};
}

Json FlightLog::outcome() const {
  std::vector<Point> path = path_;
  if (path.back() != trail_.back()) path.push_back(trail_.back());
  const std::int64_t reached = std::lround(last_.targets_reached);
  return {{"targets_reached", reached},
          {"crashed", has_crashed_},
          {"time_to_target_s",
           reached > 0 ? Json(last_arrival_s_ / static_cast<double>(reached)) : Json()},
          {"path", to_the_millimetre(path)},
          {"targets", to_the_millimetre(targets_)}};
}

}  // namespace sinew::hover
