#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "layers/parameters.h"

namespace sinew {

enum class ParallelMode : std::uint8_t {
  /// Every rank holds everything.
  kDdp,
  /// Gradients and optimizer state are sharded.
  kZero2,
  /// So are the weights that layers can borrow, frozen or not.
  kFsdp,
};

/// From "ddp", "zero2" or "fsdp", and back.
ParallelMode parse_parallel_mode(std::string_view name);
std::string_view name_of(ParallelMode mode);

struct ParallelOptions {
  ParallelMode mode = ParallelMode::kDdp;
  /// The gradients of weights that every rank holds are reduced about so many values at a time.
  std::int64_t bucket_values = std::int64_t{6} << 20U;
};

/// Weights that travel in one collective, one after another in a flat tensor with one equal part
/// for each rank.
struct Unit {
  struct Member {
    /// Its index among the allocations that were planned.
    std::size_t joined = 0;
    std::int64_t offset = 0;
  };

  std::vector<Member> members;
  std::int64_t part_size = 0;
  bool trains = false;
  /// Whether it is whole only while a layer borrows from it.
  bool is_lent = false;
  /// Lent units of one group, such as a block's, stay whole together.
  std::size_t group = 0;
  /// Of a rank's own part, of what is gathered, and of what layers are handed.
  at::ScalarType held_type = at::kFloat;
  at::ScalarType sent_type = at::kFloat;
  at::ScalarType lent_type = at::kFloat;
};

/// The units of `joined`, which are allocations of `parameters`. Frozen weights that are not lent
/// belong to none. The result depends on nothing that differs between ranks.
std::vector<Unit> plan_units(const ParameterSet& parameters,
                             std::span<const JoinedParameters* const> joined,
                             const ParallelOptions& options, int ranks);

/// What training keeps on one rank's device, activations aside.
struct HeldBytes {
  /// With the rounded copies of frozen ones.
  std::int64_t weights = 0;
  /// Once a backward pass has ended. They are freed by the update.
  std::int64_t gradients = 0;
  /// One float32 for each value that this rank updates. AdamW keeps two such, and an EMA one.
  std::int64_t moment = 0;
  /// The most that is whole for a moment: gathered weights, and gradients on their way.
  std::int64_t in_transit = 0;
};

/// For a set that need not be loaded, in the precision of its placement.
HeldBytes held_bytes(const ParameterSet& parameters, const ParallelOptions& options, int ranks);

}  // namespace sinew
