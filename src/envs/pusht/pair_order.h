#pragma once

#include <array>
#include <cstdint>

#include "envs/pusht/geometry.h"

namespace sinew::pusht {

/// The block is a bar and a stem. Each can meet four walls, and the pusher.
inline constexpr int kPartCount = 2;
inline constexpr int kWallCount = 4;
inline constexpr int kPusherObstacle = kWallCount;
inline constexpr int kObstacleCount = kWallCount + 1;

struct ShapePair {
  int part = 0;
  /// A wall's index, or kPusherObstacle.
  int obstacle = 0;
};

/// The order in which Chipmunk solves contacts. Its ten sweeps stop short of convergence, so the
/// order moves the block. It follows from a tree of padded boxes, into which a shape is inserted
/// again whenever it leaves its own. With three moving shapes, only the order of that tree's leaves
/// and the times of their insertion matter.
class PairOrder {
 public:
  /// The block's parts, then the pusher.
  using Boxes = std::array<Box, kPartCount + 1>;

  PairOrder() = default;
  /// For shapes at rest.
  explicit PairOrder(const Boxes& boxes);

  /// Call once in each substep, after the shapes have moved.
  void update(const Boxes& boxes, Vec block_velocity, Vec pusher_velocity);
  [[nodiscard]] std::array<ShapePair, kPartCount * kObstacleCount> pairs() const;

 private:
  static constexpr int kPusher = kPartCount;

  void insert(int shape, const Box& box, Vec velocity);

  Boxes padded_;
  std::array<int, kPartCount + 1> leaves_{0, 1, kPusher};
  std::array<std::int64_t, kPartCount + 1> inserted_at_{};
  std::int64_t now_ = 0;
};

}  // namespace sinew::pusht
