#include "envs/hover/scalar.h"

#include <cstring>
#include <memory>
#include <vector>

#include "base/random.h"
#include "envs/hover/fleet.h"

namespace sinew::hover {
namespace scalar {
namespace {

constexpr std::int64_t kLanes = 1;

Real splat(float value) { return value; }

/// Between lanes and an array with a row for each of them.
Action load_rows(const float* rows) { return {rows[0], rows[1], rows[2], rows[3]}; }
void store_rows(const Observation& values, float* rows) { std::ranges::copy(values, rows); }
void store_lanes(Real value, float* lanes) { *lanes = value; }

#include "envs/hover/fleet-inl.h"

}  // namespace

Drone first_drone(const Settings& settings, std::uint64_t seed, std::int64_t number) {
  Random random(seed, "drone", 0, number);
  Drone drone{};
  for_each_word(drone, [&](Word& word) { word = static_cast<Word>(random.bits()); });
  restart_where(true, drone, settings);
  return drone;
}

}  // namespace scalar

std::unique_ptr<Fleet> make_scalar_fleet(const Settings& settings, std::int64_t count) {
  return std::make_unique<scalar::LaneFleet>(settings, count);
}

}  // namespace sinew::hover
