#include "envs/pusht/pair_order.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace sinew::pusht {
namespace {

/// A tenth more on each side, or the way of a tenth of a second where that is longer.
Box pad(const Box& box, Vec velocity) {
  constexpr double kTenth = 0.1F;
  const Vec margin = (box.high - box.low) * kTenth;
  const Box reach = Box{-margin, margin}.merged({velocity * kTenth, velocity * kTenth});
  return {box.low + reach.low, box.high + reach.high};
}

/// What it costs to put `added` beside `sibling`: the tree's area, and on a tie their distance.
std::pair<double, double> insertion_cost(const Box& added, const Box& sibling, const Box& other) {
  const Vec apart = sibling.low + sibling.high - added.low - added.high;
  return {other.area() + sibling.merged(added).area(), std::abs(apart.x) + std::abs(apart.y)};
}

}  // namespace

PairOrder::PairOrder(const Boxes& boxes) : inserted_at_{1, 0, 0}, now_(2) {
  // The pusher came first, then the bar; the stem is the first to have a choice of places.
  padded_[kPusher] = pad(boxes[kPusher], {});
  padded_[0] = pad(boxes[0], {});
  insert(1, boxes[1], {});
}

void PairOrder::insert(int shape, const Box& box, Vec velocity) {
  const Box& added = padded_[shape] = pad(box, velocity);
  inserted_at_[shape] = now_;
  const int left = leaves_[leaves_[0] == shape ? 1 : 0];
  const int right = leaves_[leaves_[2] == shape ? 1 : 2];
  // A new leaf goes before its sibling.
  if (insertion_cost(added, padded_[right], padded_[left]) <
      insertion_cost(added, padded_[left], padded_[right])) {
    leaves_ = {left, shape, right};
  } else {
    leaves_ = {shape, left, right};
  }
}

void PairOrder::update(const Boxes& boxes, Vec block_velocity, Vec pusher_velocity) {
  ++now_;
  for (int shape = 0; shape <= kPusher; ++shape) {
    if (padded_[shape].contains(boxes[shape])) continue;
    insert(shape, boxes[shape], shape == kPusher ? pusher_velocity : block_velocity);
  }
}

// A pair comes up at the later of its leaves. A leaf that has just been inserted finds its partners
// afresh, the last wall first. Any other goes through the pairs that it has kept, the newest first.
std::array<ShapePair, kPartCount * kObstacleCount> PairOrder::pairs() const {
  std::array<ShapePair, kPartCount * kObstacleCount> pairs;
  int count = 0;
  const auto pusher_at = std::ranges::find(leaves_, kPusher) - leaves_.begin();
  for (int at = 0; at < std::ssize(leaves_); ++at) {
    const int shape = leaves_[at];
    if (shape == kPusher) {
      for (int earlier = at - 1; earlier >= 0; --earlier) {
        pairs[count++] = {leaves_[earlier], kPusherObstacle};
      }
      if (at == 2 && inserted_at_[leaves_[0]] > inserted_at_[leaves_[1]]) {
        std::swap(pairs[count - 2], pairs[count - 1]);
      }
      continue;
    }
    const bool fresh = inserted_at_[shape] == now_;
    const bool walls_first = fresh || inserted_at_[shape] == inserted_at_[kPusher];
    if (pusher_at < at && !walls_first) pairs[count++] = {shape, kPusherObstacle};
    for (int wall = 0; wall < kWallCount; ++wall) {
      pairs[count++] = {shape, fresh ? kWallCount - 1 - wall : wall};
    }
    if (pusher_at < at && walls_first) pairs[count++] = {shape, kPusherObstacle};
  }
  return pairs;
}

}  // namespace sinew::pusht
