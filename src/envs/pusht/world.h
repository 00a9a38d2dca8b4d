#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "envs/pusht/collision.h"
#include "envs/pusht/geometry.h"
#include "envs/pusht/pair_order.h"

namespace sinew::pusht {

inline constexpr int kArenaSide = 512;
inline constexpr double kPusherRadius = 15;
inline constexpr std::array<Capsule, kWallCount> kWalls{{{{{{5, 506}, {5, 5}}}, 2},
                                                         {{{{5, 5}, {506, 5}}}, 2},
                                                         {{{{506, 5}, {506, 506}}}, 2},
                                                         {{{{5, 506}, {506, 506}}}, 2}}};

/// The T's bar and stem.
using Block = std::array<Rectangle, kPartCount>;

/// Where the block belongs.
Block goal_block();

/// The share of the goal that `block` covers.
double coverage(const Block& block);

struct Start {
  Vec pusher;
  /// Of the middle of the bar's outer side, before the block is turned about its centre of gravity.
  Vec block;
  double angle = 0;
};

/// That of `reset(seed=seed)` in gym-pusht 0.1.6 and later.
Start draw_start(std::uint64_t seed);

/// A point at which something presses on the block.
struct Contact {
  ShapePair pair;
  ContactPoint point;
  Vec normal;
  /// From the block's centre of gravity.
  Vec arm;
  /// The obstacle's.
  Vec velocity;
  /// What an impulse along the normal meets.
  double mass = 0;
  /// The speed that undoes a share of the overlap.
  double escape_speed = 0;
  double impulse = 0;
  double escape_impulse = 0;
  /// Whether the pair touched in the substep before.
  bool lasting = false;
};

/// gym-pusht's physics, as Chipmunk computes it in pymunk 6.11: a pusher that nothing stops, and a
/// block without friction or momentum. A plain value, which never allocates.
class World {
 public:
  explicit World(const Start& start);

  /// A tenth of a second, in which the pusher is drawn towards `target`.
  void step(Vec target);

  [[nodiscard]] Vec pusher() const { return pusher_; }
  [[nodiscard]] const Block& block() const { return block_; }
  /// The middle of the bar's outer side.
  [[nodiscard]] Vec block_origin() const { return origin_; }
  /// In radians, and not wrapped.
  [[nodiscard]] double block_angle() const { return angle_; }
  /// Those of the last substep.
  [[nodiscard]] std::span<const Contact> contacts() const {
    return std::span(contacts_).first(contact_count_);
  }

 private:
  struct Motion {
    Vec linear;
    double angular = 0;

    [[nodiscard]] Vec at(Vec arm) const { return linear + perpendicular(arm) * angular; }
    void push(const Contact& contact, double impulse);
  };

  /// A pair's impulses when it last touched.
  struct Memory {
    std::int64_t time = 0;
    std::array<int, 2> features{};
    std::array<double, 2> impulses{};
    int count = 0;
  };

  void place_block();
  [[nodiscard]] Capsule obstacle(int index) const;
  [[nodiscard]] PairOrder::Boxes boxes() const;
  void substep();
  void find_contacts();
  void add_contact(ShapePair pair, const ContactPoint& point, Vec normal);
  void solve();
  void remember_contacts();

  Vec pusher_;
  Vec pusher_velocity_;
  Vec centre_;
  double angle_ = 0;
  Motion motion_;
  /// Moves the block out of overlaps, apart from its real motion.
  Motion escape_;
  Vec origin_;
  Block block_;

  std::int64_t time_ = 0;
  PairOrder order_;
  std::array<std::array<Memory, kObstacleCount>, kPartCount> memories_{};
  std::array<Contact, (2 * kWallCount + 1) * kPartCount> contacts_;
  std::size_t contact_count_ = 0;
};

}  // namespace sinew::pusht
