#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "envs/hover/task.h"

namespace sinew::hover {

/// A `Transition` and its actions, as dense arrays with a row for each drone.
struct StepArrays {
  const float* actions;
  float* observations;
  float* rewards;
  float* ended;
  float* truncated;
};

/// Drones in the host's memory, in groups of as many as one instruction handles.
class Fleet {
 public:
  Fleet() = default;
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  virtual ~Fleet() = default;

  [[nodiscard]] virtual std::int64_t group_size() const = 0;
  /// Steps the groups from `begin` to before `end`. Other threads may step other groups meanwhile.
  virtual void step(std::int64_t begin, std::int64_t end, const StepArrays& arrays) = 0;
  virtual void observe(float* observations) const = 0;
  virtual std::array<double, kSumNames.size()> take_sums() = 0;

  /// `reals` is [N, real_count] and `words` [N, kWordCount]. A new fleet awaits its first `load`.
  virtual void save(float* reals, std::int64_t* words) const = 0;
  virtual void load(const float* reals, const std::int64_t* words) = 0;
};

std::unique_ptr<Fleet> make_scalar_fleet(const Settings& settings, std::int64_t count);
/// With the widest vectors that this CPU has. Null in a build without Highway.
std::unique_ptr<Fleet> make_vector_fleet(const Settings& settings, std::int64_t count);

}  // namespace sinew::hover
