#pragma once

#include <cstdint>
#include <vector>

#include "data/rlds/gripper.h"
#include "data/rlds/mapping.h"
#include "data/rlds/step_rows.h"

namespace sinew::rlds {

/// A mapping, checked against a dataset's features and ready to apply.
class Transform {
 public:
  /// Where a feature's values come from: a leaf as it is, or else the composed state or action.
  struct Shown {
    Feature feature;
    const Leaf* leaf = nullptr;
  };

  /// The schema must outlive it. `source` names the dataset in errors.
  Transform(const Schema& schema, const Mapping& mapping, bool is_for_openvla,
            const std::string& source);

  /// The cameras in the mapping's order, and then the numbers.
  [[nodiscard]] const std::vector<Shown>& shown() const { return shown_; }
  /// Null if there is none.
  [[nodiscard]] const Leaf* task() const { return task_; }
  /// The stored step that is an episode's frame 0.
  [[nodiscard]] std::int64_t first_step() const { return first_step_; }
  /// How many frames so many steps give, which may be 0 or less.
  [[nodiscard]] std::int64_t length_of(std::int64_t steps) const {
    return steps - first_step_ - (moved_values_ > 0 ? 1 : 0);
  }

  /// Replaces `values` with the composed feature in the steps [first, end).
  void compose(const Feature& feature, const StoredEpisode& episode, std::int64_t first,
               std::int64_t end, StepRows& rows, std::vector<float>& values) const;

 private:
  struct LeafSlice {
    const Leaf* leaf;
    std::int64_t first;
    std::int64_t count;
  };
  using Slices = std::vector<LeafSlice>;

  void show_cameras(const Schema& schema, const Json& cameras);
  void show_numbers(const Schema& schema, Composition composition, const std::string& source);
  void check_action(const Mapping& mapping) const;
  [[nodiscard]] std::int64_t width_of(std::string_view name) const;
  static std::vector<float> join(const Slices& slices, StepRows& rows, std::int64_t first,
                                 std::int64_t end);

  std::vector<Shown> shown_;
  Slices state_;
  Slices action_;
  const Leaf* task_;
  std::int64_t first_step_;
  std::int64_t moved_values_;
  std::vector<const GripperRule*> gripper_rules_;
};

}  // namespace sinew::rlds
