#include "train/profile/tally.h"

#include <algorithm>
#include <array>
#include <limits>
#include <queue>
#include <ranges>
#include <tuple>
#include <unordered_map>
#include <utility>

namespace sinew::profile {
namespace {

constexpr std::array kRangePhases = {
    phase::kData,          phase::kForward,   phase::kBackward,   phase::kRecomputation,
    phase::kCommunication, phase::kOptimizer, phase::kCheckpoint, phase::kEvaluation};

struct Stretch {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::string_view phase;
  std::string_view block;
  int priority = 0;
};

/// In order, and without overlap.
using Timeline = std::vector<Stretch>;

/// Gives each instant to the stretch of the highest priority, and of those the last to begin.
Timeline flatten(std::vector<Stretch> stretches) {
  std::ranges::sort(stretches, {}, &Stretch::start);
  const auto is_below = [](const Stretch& a, const Stretch& b) {
    return std::tie(a.priority, a.start, b.end) < std::tie(b.priority, b.start, a.end);
  };
  std::priority_queue<Stretch, std::vector<Stretch>, decltype(is_below)> open;
  Timeline line;
  std::int64_t now = 0;
  const auto advance_to = [&](std::int64_t time) {
    while (!open.empty() && now < time) {
      Stretch piece = open.top();
      if (piece.end <= time) open.pop();
      piece.start = now;
      piece.end = std::min(piece.end, time);
      if (piece.end <= now) continue;
      line.push_back(piece);
      now = piece.end;
    }
    now = time;
  };
  for (const Stretch& stretch : stretches) {
    advance_to(stretch.start);
    open.push(stretch);
  }
  advance_to(std::numeric_limits<std::int64_t>::max());
  return line;
}

/// The part of `line` that overlaps `start` to `end`.
std::span<const Stretch> overlap(const Timeline& line, std::int64_t start, std::int64_t end) {
  const auto first = std::ranges::upper_bound(line, start, {}, &Stretch::end);
  return {first, std::ranges::lower_bound(first, line.end(), end, {}, &Stretch::start)};
}

const Stretch* find_at(const Timeline& line, std::int64_t time) {
  const std::span<const Stretch> found = overlap(line, time, time + 1);
  return found.empty() ? nullptr : &found.front();
}

Stretch clipped(Stretch stretch, const Stretch& bounds) {
  stretch.start = std::max(stretch.start, bounds.start);
  stretch.end = std::min(stretch.end, bounds.end);
  return stretch;
}

std::string_view without_last_dot(std::string_view name) {
  return name.substr(0, name.size() - (name.ends_with('.') ? 1 : 0));
}

/// The engine's own events carry the names of the functions that it calls.
std::string operator_name(const std::string& name) {
  const bool is_engine =
      name.starts_with("autograd::engine::") || name.find("CppNode") != std::string_view::npos;
  return is_engine ? "autograd engine" : name;
}

class Tallier {
 public:
  Tallier(std::vector<Event> events, std::int64_t steps, std::span<const std::string> blocks)
      : events_(std::move(events)), step_count_(steps) {
    std::ranges::stable_sort(events_, [](const Event& a, const Event& b) {
      return std::tie(a.start_ns, b.end_ns) < std::tie(b.start_ns, a.end_ns);
    });
    for (const std::string& name : blocks) groups_[without_last_dot(name)] = group_of(name);
  }

  Tally run() {
    const Timeline host = host_timeline();
    result_.is_of_card = std::ranges::any_of(
        events_, [](const Event& event) { return event.kind == Event::Kind::kCardWork; });
    own_ns_.assign(events_.size(), 0);
    if (!result_.is_of_card) find_self_times();
    const Timeline line = result_.is_of_card ? card_timeline(host) : host;
    for (const Stretch& step : steps_) {
      for (const Stretch& whole : overlap(line, step.start, step.end)) {
        const Stretch piece = clipped(whole, step);
        result_.phases[piece.phase] += piece.end - piece.start;
        if (piece.block.empty()) continue;
        result_.blocks[std::string(piece.block)][piece.phase] += piece.end - piece.start;
      }
    }
    add_operators_and_memory();
    return std::move(result_);
  }

 private:
  /// Also finds the steps.
  Timeline host_timeline() {
    std::vector<Stretch> phases;
    std::vector<Stretch> blocks;
    for (const Event& event : events_) {
      if (event.kind != Event::Kind::kRange) continue;
      Stretch stretch{.start = event.start_ns, .end = event.end_ns, .phase = kOther};
      std::string_view name = event.name;
      if (name.ends_with(kBackwardSuffix)) name.remove_suffix(kBackwardSuffix.size());
      if (name.starts_with(kStepPrefix)) {
        if (std::ssize(steps_) < step_count_) steps_.push_back(stretch);
      } else if (const auto* known = std::ranges::find(kRangePhases, name);
                 known != kRangePhases.end()) {
        stretch.phase = *known;
        // What a checkpoint spends on collectives is the checkpoint's.
        stretch.priority = name == phase::kCheckpoint || name == phase::kEvaluation ? 2 : 1;
        phases.push_back(stretch);
      } else if (const auto group = groups_.find(without_last_dot(name)); group != groups_.end()) {
        stretch.block = group->second;
        blocks.push_back(stretch);
      }
    }
    for (const Stretch& stretch : phases) {
      if (stretch.priority == 2 && find_at(steps_, stretch.start) == nullptr) {
        result_.between_steps[stretch.phase] += stretch.end - stretch.start;
      }
    }
    phases.insert(phases.end(), steps_.begin(), steps_.end());
    const Timeline block_line = flatten(std::move(blocks));
    Timeline line = flatten(std::move(phases));
    std::vector<Stretch> both = line;
    for (const Stretch& stretch : line) {
      for (const Stretch& block : overlap(block_line, stretch.start, stretch.end)) {
        Stretch piece = clipped(stretch, block);
        piece.block = block.block;
        ++piece.priority;
        both.push_back(piece);
      }
    }
    return flatten(std::move(both));
  }

  void find_self_times() {
    std::unordered_map<std::uint64_t, std::vector<std::size_t>> stacks;
    for (std::size_t i = 0; i < events_.size(); ++i) {
      const Event& event = events_[i];
      if (event.kind == Event::Kind::kAllocation) continue;
      std::vector<std::size_t>& stack = stacks[event.thread];
      while (!stack.empty() && events_[stack.back()].end_ns <= event.start_ns) stack.pop_back();
      own_ns_[i] = event.end_ns - event.start_ns;
      if (!stack.empty()) {
        const std::size_t parent = stack.back();
        own_ns_[parent] -= std::min(event.end_ns, events_[parent].end_ns) - event.start_ns;
      }
      stack.push_back(i);
    }
  }

  /// Also gives each operator the time of its kernels.
  Timeline card_timeline(const Timeline& host) {
    std::vector<Stretch> stretches;
    for (const Stretch& stretch : host) {
      const bool waits = stretch.phase == phase::kData || stretch.phase == phase::kCommunication ||
                         stretch.phase == phase::kCheckpoint;
      stretches.push_back(
          {.start = stretch.start, .end = stretch.end, .phase = waits ? stretch.phase : kCardIdle});
    }
    std::unordered_map<std::uint64_t, std::size_t> by_id;
    for (std::size_t i = 0; i < events_.size(); ++i) {
      const Event& event = events_[i];
      const bool queues = event.kind == Event::Kind::kRange || event.kind == Event::Kind::kOperator;
      if (queues && event.id != 0) by_id[event.id] = i;
    }
    for (const Event& event : events_) {
      if (event.kind != Event::Kind::kCardWork) continue;
      Stretch work{.phase = kOther};
      if (const auto source = by_id.find(event.id); source != by_id.end()) {
        own_ns_[source->second] += event.end_ns - event.start_ns;
        if (const Stretch* queued = find_at(host, events_[source->second].start_ns)) work = *queued;
      }
      work.start = event.start_ns;
      work.end = event.end_ns;
      work.priority = work.phase == phase::kCommunication ? 1 : 2;
      stretches.push_back(work);
    }
    return flatten(std::move(stretches));
  }

  void add_operators_and_memory() {
    const Stretch* last_step = nullptr;
    std::int64_t held = 0;
    for (std::size_t i = 0; i < events_.size(); ++i) {
      const Event& event = events_[i];
      const Stretch* step = find_at(steps_, event.start_ns);
      if (step == nullptr) continue;
      if (std::exchange(last_step, step) != step) held = 0;
      if (event.kind == Event::Kind::kAllocation) {
        held += event.bytes;
        result_.step_bytes = std::max(result_.step_bytes, held);
      } else if (event.kind == Event::Kind::kOperator) {
        OperatorUsage& usage = result_.operators[operator_name(event.name)];
        for (Usage* part : {&usage.total, &usage.by_shapes[event.shapes]}) {
          part->ns += own_ns_[i];
          ++part->calls;
        }
      }
    }
  }

  /// By start, and of those that start together the longest first.
  std::vector<Event> events_;
  std::int64_t step_count_;
  std::unordered_map<std::string_view, std::string> groups_;
  Timeline steps_;
  /// For each event.
  std::vector<std::int64_t> own_ns_;
  Tally result_;
};

}  // namespace

Tally tally(std::vector<Event> events, std::int64_t steps, std::span<const std::string> blocks) {
  return Tallier(std::move(events), steps, blocks).run();
}

std::string group_of(std::string_view block) {
  std::string group;
  for (std::string_view rest = block; !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
    const bool is_number = part.find_first_not_of("0123456789") == std::string_view::npos;
    group.append(group.empty() ? "" : ".").append(is_number ? "*" : part);
  }
  return group;
}

}  // namespace sinew::profile
