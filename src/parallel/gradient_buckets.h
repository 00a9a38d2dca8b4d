#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "parallel/units.h"
#include "parallel/world.h"

namespace sinew {

/// The float32 gradients of units: this rank's own while they come in, and the sums over ranks.
///
/// A unit may be reduced at any time and any number of times. Each time takes what has come in
/// since the last, so the sum is right whichever rank's gradients were ready.
class GradientBuckets {
 public:
  /// `units` must outlive it. `is_sharded` keeps only this rank's part of each sum.
  GradientBuckets(const std::vector<Unit>& units, c10::Device device, bool is_sharded);

  /// Adds `gradient`, which nobody else may hold, to the unit's values from `offset` on.
  void add(std::size_t unit, std::int64_t offset, const at::Tensor& gradient);
  [[nodiscard]] bool has_unreduced(std::size_t unit) const { return buckets_[unit].own.defined(); }
  /// Starts a collective.
  void reduce(std::size_t unit);
  /// Waits until at most `left` reductions are under way.
  void wait(std::size_t left = 0);

  /// Undefined if no rank had a gradient for the unit.
  [[nodiscard]] const at::Tensor& sum(std::size_t unit) const { return buckets_[unit].sum; }
  void clear();

 private:
  struct Bucket {
    at::Tensor own;
    /// The ranges of `own` that have been written, from where they begin to where they end.
    std::map<std::int64_t, std::int64_t> written;
    at::Tensor sum;
  };
  struct Reduction {
    std::size_t unit;
    at::Tensor sent;
    at::Tensor received;
    Pending pending;
  };

  [[nodiscard]] std::int64_t whole_size(std::size_t unit) const;
  /// With zeros where nothing was written.
  at::Tensor take_own(std::size_t unit);

  const std::vector<Unit>* units_;
  c10::Device device_;
  bool is_sharded_;
  std::vector<Bucket> buckets_;
  std::deque<Reduction> under_way_;
};

}  // namespace sinew
