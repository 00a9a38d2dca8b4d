#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "parallel/units.h"
#include "parallel/world.h"

namespace sinew {

/// Uninitialised, with one axis.
at::Tensor flat_tensor(std::int64_t count, at::ScalarType type, c10::Device device);

/// The values of units under zero2 and fsdp: this rank's part of each, and the whole ones.
class WeightShards {
 public:
  /// `units` must outlive it.
  WeightShards(const std::vector<Unit>& units, c10::Device device);

  /// Takes over a loaded allocation that lies at `offset` in a unit. Its parameters become views of
  /// the unit or, if that is lent, handles without values.
  void adopt(std::size_t unit, std::int64_t offset, JoinedParameters& joined);
  [[nodiscard]] const at::Tensor& part(std::size_t unit) const { return shards_[unit].part; }
  /// Sends the parts of the units that are always whole to the other ranks.
  void publish() const;

  /// A lent unit's tensor is the same for ever, so autograd may save views of it, but it has memory
  /// only from a `gather` that keeps it until `release`.
  [[nodiscard]] const at::Tensor& whole(std::size_t unit) const { return shards_[unit].whole; }
  [[nodiscard]] bool is_gathered(std::size_t unit) const;
  /// A collective. `next`, if given, starts at once, and must be the unit of the next call.
  void gather(std::size_t unit, bool keeps, std::optional<std::size_t> next);
  /// Of all units outside `kept_group`.
  void release(std::optional<std::size_t> kept_group = std::nullopt);

 private:
  struct Shard {
    at::Tensor part;
    at::Tensor whole;
  };
  struct Gathering {
    at::Tensor sent;
    at::Tensor received;
    Pending pending;
  };

  void allocate(std::size_t unit);
  [[nodiscard]] Gathering start_gathering(std::size_t unit) const;

  const std::vector<Unit>* units_;
  c10::Device device_;
  std::vector<Shard> shards_;
  std::vector<std::size_t> gathered_;
  std::optional<Gathering> ahead_;
};

}  // namespace sinew
