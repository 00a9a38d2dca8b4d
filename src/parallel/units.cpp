#include "parallel/units.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "base/error.h"

namespace sinew {
namespace {

constexpr std::array<std::string_view, 3> kParallelModeNames{"ddp", "zero2", "fsdp"};
/// Members and parts start at multiples of this, as vector loads and tensor cores like.
constexpr std::int64_t kUnitAlignment = 64;
constexpr std::int64_t kFloatBytes = sizeof(float);

std::int64_t rounded_up(std::int64_t count, std::int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

std::int64_t value_count(const JoinedParameters& joined) {
  std::int64_t count = 0;
  for (const Parameter* part : joined.parts) count += part->size();
  return count;
}

bool has_trained_part(const JoinedParameters& joined) {
  return std::ranges::any_of(joined.parts, &Parameter::trainable);
}

/// A large frozen weight that is only carried along has no layer, and so needs no lending.
bool can_be_shared_out(const JoinedParameters& joined) {
  constexpr std::int64_t kLarge = 1 << 20;
  const Parameter& first = *joined.parts.front();
  return joined.is_lendable || (first.presence == Presence::kUnread && !first.trainable &&
                                !first.is_buffer && (first.hidden || first.size() >= kLarge));
}

/// An empty unit for weights like `joined`.
Unit lent_unit_for(const JoinedParameters& joined, const Placement& placement) {
  Unit unit{.trains = has_trained_part(joined), .is_lent = true};
  if (const at::ScalarType loaded = training_type(joined, placement); loaded != at::kFloat) {
    unit.held_type = unit.sent_type = unit.lent_type = loaded;
    return unit;
  }
  const at::ScalarType stored = joined.parts.front()->stored_type;
  if (!unit.trains && std::ranges::all_of(joined.parts, [stored](const Parameter* part) {
        return part->stored_type == stored;
      })) {
    unit.held_type = unit.sent_type = stored;
  }
  // A card's product rounds a weight's gradient to its own type anyway. The CPU's does not.
  const at::ScalarType operand = operand_type(placement.precision);
  if (joined.role == WeightRole::kProduct && operand != at::kFloat &&
      (!unit.trains || !placement.device.is_cpu())) {
    unit.sent_type = unit.lent_type = operand;
  } else if (joined.role == WeightRole::kLookup) {
    unit.lent_type = unit.held_type;
  }
  return unit;
}

class UnitPlanner {
 public:
  UnitPlanner(const ParameterSet& parameters, const ParallelOptions& options)
      : placement_(parameters.placement()),
        blocks_(parameters.blocks()),
        options_(options),
        loose_group_(blocks_.size()) {}

  void add(std::size_t index, const JoinedParameters& joined) {
    if (joined.parts.front()->presence == Presence::kListed) return;
    const std::int64_t count = value_count(joined);
    if (options_.mode == ParallelMode::kFsdp && can_be_shared_out(joined)) {
      append(lent_unit(joined, count >= options_.bucket_values), index, count);
    } else if (has_trained_part(joined)) {
      if (!bucket_ || sizes_[*bucket_] + count > options_.bucket_values) {
        bucket_ = open({.trains = true});
      }
      append(*bucket_, index, count);
    }
  }

  std::vector<Unit> finish(int ranks) {
    for (std::size_t i = 0; i < units_.size(); ++i) {
      units_[i].part_size = rounded_up(sizes_[i], kUnitAlignment * ranks) / ranks;
    }
    return std::move(units_);
  }

 private:
  std::size_t open(Unit unit) {
    units_.push_back(std::move(unit));
    sizes_.push_back(0);
    return units_.size() - 1;
  }

  void append(std::size_t unit, std::size_t index, std::int64_t count) {
    units_[unit].members.push_back({.joined = index, .offset = sizes_[unit]});
    sizes_[unit] += rounded_up(count, kUnitAlignment);
  }

  /// Its block, or outside blocks its small neighbours.
  std::size_t group_of(const JoinedParameters& joined, bool is_large) {
    const auto block = std::ranges::find_if(blocks_, [&](const std::string& prefix) {
      return joined.parts.front()->name.starts_with(prefix);
    });
    const bool stands_alone = block != blocks_.end() || is_large;
    if (std::exchange(follows_loose_, !stands_alone) && !stands_alone) return loose_group_;
    return block != blocks_.end() ? block - blocks_.begin() : ++loose_group_;
  }

  // Weights of different roles are often used at different times, as a block's modulations are.
  std::size_t lent_unit(const JoinedParameters& joined, bool is_large) {
    Unit unit = lent_unit_for(joined, placement_);
    unit.group = group_of(joined, is_large);
    const Kind kind{unit.group, unit.trains, joined.is_lendable, joined.role, unit.held_type};
    if (!lent_.contains(kind)) lent_[kind] = open(std::move(unit));
    return lent_[kind];
  }

  using Kind = std::tuple<std::size_t, bool, bool, WeightRole, at::ScalarType>;

  Placement placement_;
  std::vector<std::string> blocks_;
  ParallelOptions options_;
  std::vector<Unit> units_;
  std::vector<std::int64_t> sizes_;
  std::optional<std::size_t> bucket_;
  std::map<Kind, std::size_t> lent_;
  std::size_t loose_group_;
  bool follows_loose_ = false;
};

std::int64_t bytes_of(std::int64_t count, at::ScalarType type) {
  return count * static_cast<std::int64_t>(at::elementSize(type));
}

/// The backward pass of a group holds its weights, the next group's, its own gradients twice over
/// while they are copied together, and the previous group's on their way. Only a gradient that
/// fills its unit is sent without a copy.
std::int64_t bytes_in_transit(const std::vector<Unit>& units,
                              std::span<const JoinedParameters* const> joined, int ranks) {
  std::map<std::size_t, std::int64_t> of_group;
  std::int64_t most = 0;
  for (const Unit& unit : units) {
    const std::int64_t count = unit.part_size * ranks;
    const std::int64_t gradient = unit.trains ? count * kFloatBytes : 0;
    if (unit.is_lent && unit.members.size() > 1) {
      most =
          std::max(most, of_group[unit.group] += 2 * (bytes_of(count, unit.lent_type) + gradient));
    } else {
      const bool is_filled = joined[unit.members.front().joined]->parts.front()->size() == count;
      most = std::max({most, unit.is_lent ? bytes_of(count, unit.lent_type) : 0,
                       gradient * (is_filled ? 1 : 2)});
    }
  }
  return most;
}

}  // namespace

ParallelMode parse_parallel_mode(std::string_view name) {
  const auto* found = std::ranges::find(kParallelModeNames, name);
  if (found == kParallelModeNames.end()) {
    fail_usage("--parallel is '{}'. Use one of: {}.", name, fmt::join(kParallelModeNames, ", "));
  }
  return static_cast<ParallelMode>(found - kParallelModeNames.begin());
}

std::string_view name_of(ParallelMode mode) {
  return kParallelModeNames.at(static_cast<std::size_t>(mode));
}

std::vector<Unit> plan_units(const ParameterSet& parameters,
                             std::span<const JoinedParameters* const> joined,
                             const ParallelOptions& options, int ranks) {
  UnitPlanner planner(parameters, options);
  for (std::size_t i = 0; i < joined.size(); ++i) planner.add(i, *joined[i]);
  return planner.finish(ranks);
}

HeldBytes held_bytes(const ParameterSet& parameters, const ParallelOptions& options, int ranks) {
  std::vector<const JoinedParameters*> all;
  std::set<const Parameter*> joined_parts;
  for (const JoinedParameters& joined : parameters.joined()) {
    all.push_back(&joined);
    joined_parts.insert(joined.parts.begin(), joined.parts.end());
  }
  std::deque<Parameter> copies;
  std::deque<JoinedParameters> singles;
  for (const Parameter& parameter : parameters.all()) {
    if (joined_parts.contains(&parameter)) continue;
    all.push_back(&singles.emplace_back(JoinedParameters{{&copies.emplace_back(parameter)}}));
  }

  const bool is_sharded = options.mode != ParallelMode::kDdp;
  const std::vector<Unit> units = plan_units(parameters, all, options, ranks);
  HeldBytes bytes{.in_transit = is_sharded ? bytes_in_transit(units, all, ranks) : 0};
  for (const Unit& unit : units) {
    bytes.weights += bytes_of(unit.part_size * (unit.is_lent ? 1 : ranks), unit.held_type);
    if (unit.trains) bytes.moment += unit.part_size * (is_sharded ? 1 : ranks) * kFloatBytes;
    for (const Unit::Member& member : unit.members) all[member.joined] = nullptr;
  }
  bytes.gradients = bytes.moment;
  for (const JoinedParameters* joined : all) {
    if (joined == nullptr || joined->parts.front()->presence == Presence::kListed) continue;
    const at::ScalarType type = training_type(*joined, parameters.placement());
    const bool has_rounded_copy = type == at::kFloat && joined->role == WeightRole::kProduct &&
                                  parameters.placement().precision != Precision::kFp32;
    bytes.weights += bytes_of(value_count(*joined), type);
    if (has_rounded_copy) bytes.weights += bytes_of(value_count(*joined), at::kHalf);
  }
  return bytes;
}

}  // namespace sinew
