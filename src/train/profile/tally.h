#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "train/profile/trace.h"

namespace sinew::profile {

/// Two more phases: the card has no work although the host waits for nothing, and all the rest.
constexpr std::string_view kCardIdle = "card_idle";
constexpr std::string_view kOther = "other";

using TimeByPhase = std::map<std::string_view, std::int64_t>;

struct Usage {
  std::int64_t ns = 0;
  std::int64_t calls = 0;
};

struct OperatorUsage {
  Usage total;
  std::map<std::string, Usage> by_shapes;
};

/// Where the time of some steps went, in nanoseconds for all of them together.
struct Tally {
  /// Whether the times are a card's, because the trace holds its work.
  bool is_of_card = false;
  /// They add up to the steps.
  TimeByPhase phases;
  /// The phases that lie outside the steps.
  TimeByPhase between_steps;
  /// By `group_of`.
  std::map<std::string, TimeByPhase> blocks;
  /// Without the operators that they call.
  std::map<std::string, OperatorUsage> operators;
  /// The most that tensors made in a step held at once.
  std::int64_t step_bytes = 0;
};

/// Of the first `steps` steps among `events`. `blocks` are the names that blocks' ranges have.
///
/// An instant belongs to the phase and block that began last, on whichever thread. On a card it
/// belongs to those that queued the kernel which runs, and to communication only if no other does.
Tally tally(std::vector<Event> events, std::int64_t steps, std::span<const std::string> blocks);

/// A block's name with `*` for each number: "encoder.layers.*".
std::string group_of(std::string_view block);

}  // namespace sinew::profile
