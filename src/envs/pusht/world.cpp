#include "envs/pusht/world.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "envs/numpy_random.h"

namespace sinew::pusht {
namespace {

constexpr std::array<Box, kPartCount> kParts{{{{-60, 0}, {60, 30}}, {{-15, 30}, {15, 120}}}};
/// The original takes the mean of the parts' centres, and twice the bar's moment about the origin.
/// The mass is 1.
constexpr Vec kCentreOfGravity{0, 45};
constexpr double kInverseMoment = 1.0 / 3000;

constexpr int kSubsteps = 10;
constexpr double kSubstepSeconds = 0.01;
constexpr double kStiffness = 100;
constexpr double kDamping = 20;

// Chipmunk's defaults, which it writes in single precision.
constexpr int kSweeps = 10;
constexpr double kAllowedOverlap = 0.1F;
constexpr int kRememberedSubsteps = 3;
/// The share of an overlap that a substep undoes: a tenth in each sixtieth of a second.
const double kEscapeShare = 1 - std::pow(std::pow(double{1 - 0.1F}, 60.0), kSubstepSeconds);

Block place_parts(Vec origin, Vec turn) {
  return {place(kParts[0], origin, turn), place(kParts[1], origin, turn)};
}

/// By cutting away from `a` what lies beyond each side of `b`.
double overlap_area(const Rectangle& a, const Rectangle& b) {
  if (!a.bounds.overlaps(b.bounds)) return 0;
  // A cut adds one corner at most, but where sides coincide rounding can make it half as many
  // again.
  using Outline = std::array<Vec, 20>;
  Outline outline;
  std::ranges::copy(a.corners, outline.begin());
  int count = 4;
  for (int side = 0; side < 4; ++side) {
    Outline kept;
    int kept_count = 0;
    for (int i = 0; i < count; ++i) {
      const Vec from = outline[i];
      const Vec to = outline[(i + 1) % count];
      const double from_beyond = dot(from - b.corners[side], b.normals[side]);
      const double to_beyond = dot(to - b.corners[side], b.normals[side]);
      if (from_beyond <= 0) kept[kept_count++] = from;
      if ((from_beyond <= 0) != (to_beyond <= 0)) {
        kept[kept_count++] = from + (to - from) * (from_beyond / (from_beyond - to_beyond));
      }
    }
    outline = kept;
    count = kept_count;
  }
  double doubled = 0;
  for (int i = 2; i < count; ++i) {
    doubled += cross(outline[i - 1] - outline[0], outline[i] - outline[0]);
  }
  return std::max(doubled / 2, 0.0);
}

}  // namespace

Block goal_block() {
  constexpr double kAngle = std::numbers::pi / 4;
  return place_parts({256, 256}, {std::cos(kAngle), std::sin(kAngle)});
}

double coverage(const Block& block) {
  double area = 0;
  for (const Rectangle& goal : goal_block()) {
    for (const Rectangle& part : block) area += overlap_area(part, goal);
  }
  return area / (kParts[0].area() + kParts[1].area());
}

Start draw_start(std::uint64_t seed) {
  numpy::Generator random(seed);
  const auto whole = [&](int low, int high) -> double { return random.integers(low, high); };
  return {.pusher = {whole(50, 450), whole(50, 450)},
          .block = {whole(100, 400), whole(100, 400)},
          .angle = random.uniform(-std::numbers::pi, std::numbers::pi)};
}

// The original builds its scene in one pose, which shapes the order of pairs, and then moves it.
World::World(const Start& start)
    : pusher_{256, 400}, block_(place_parts({256, 300}, {1, 0})), order_(boxes()) {
  pusher_ = start.pusher;
  centre_ = start.block + kCentreOfGravity;
  angle_ = start.angle;
  place_block();
  substep();
}

void World::step(Vec target) {
  for (int i = 0; i < kSubsteps; ++i) {
    const Vec acceleration = (target - pusher_) * kStiffness - pusher_velocity_ * kDamping;
    pusher_velocity_ = pusher_velocity_ + acceleration * kSubstepSeconds;
    substep();
  }
}

void World::Motion::push(const Contact& contact, double impulse) {
  linear = linear + contact.normal * impulse;
  angular += kInverseMoment * cross(contact.arm, contact.normal * impulse);
}

void World::place_block() {
  const Vec turn{std::cos(angle_), std::sin(angle_)};
  origin_ = centre_ - rotated(kCentreOfGravity, turn);
  block_ = place_parts(origin_, turn);
}

Capsule World::obstacle(int index) const {
  return index == kPusherObstacle ? Capsule{{pusher_, pusher_}, kPusherRadius} : kWalls[index];
}

PairOrder::Boxes World::boxes() const {
  return {block_[0].bounds, block_[1].bounds, obstacle(kPusherObstacle).bounds()};
}

void World::substep() {
  ++time_;
  pusher_ = pusher_ + pusher_velocity_ * kSubstepSeconds;
  if (contact_count_ > 0) {
    centre_ = centre_ + (motion_.linear + escape_.linear) * kSubstepSeconds;
    angle_ += (motion_.angular + escape_.angular) * kSubstepSeconds;
    place_block();
  }
  order_.update(boxes(), motion_.linear, pusher_velocity_);
  find_contacts();
  solve();
  remember_contacts();
}

void World::find_contacts() {
  contact_count_ = 0;
  for (const ShapePair pair : order_.pairs()) {
    const Capsule other = obstacle(pair.obstacle);
    const Rectangle& part = block_[pair.part];
    if (!other.bounds().overlaps(part.bounds)) continue;
    const Manifold manifold =
        pair.obstacle == kPusherObstacle ? collide_disc(other, part) : collide_wall(other, part);
    for (int i = 0; i < manifold.count; ++i) add_contact(pair, manifold.points[i], manifold.normal);
  }
}

void World::add_contact(ShapePair pair, const ContactPoint& point, Vec normal) {
  const bool pushed = pair.obstacle == kPusherObstacle;
  const Vec arm = point.on_rectangle - centre_;
  const double leverage = cross(arm, normal);
  // The difference of the two points, by way of the bodies' centres for the sake of its rounding.
  const Vec other_centre = pushed ? pusher_ : Vec();
  const double gap =
      dot(arm - (point.on_capsule - other_centre) + (centre_ - other_centre), normal);
  const Memory& memory = memories_[pair.part][pair.obstacle];
  Contact& contact = contacts_[contact_count_++] = {
      .pair = pair,
      .point = point,
      .normal = normal,
      .arm = arm,
      .velocity = pushed ? pusher_velocity_ : Vec(),
      .mass = 1 / (1 + kInverseMoment * leverage * leverage),
      .escape_speed = -kEscapeShare * std::min(0.0, gap + kAllowedOverlap) / kSubstepSeconds,
      .lasting = memory.time == time_ - 1};
  if (time_ - memory.time > kRememberedSubsteps) return;
  for (int i = 0; i < memory.count; ++i) {
    if (memory.features[i] == point.feature) contact.impulse = memory.impulses[i];
  }
}

void World::solve() {
  const std::span<Contact> contacts = std::span(contacts_).first(contact_count_);
  motion_ = escape_ = {};
  // After a short parting Chipmunk keeps the old impulse without applying it, so that for one
  // substep the contact can pull.
  for (const Contact& contact : contacts) {
    if (contact.lasting) motion_.push(contact, contact.impulse);
  }
  const auto relax = [](Motion& motion, const Contact& contact, double shortfall, double& total) {
    const double before = total;
    total = std::max(before + shortfall * contact.mass, 0.0);
    motion.push(contact, total - before);
  };
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (Contact& contact : contacts) {
      relax(escape_, contact, contact.escape_speed - dot(escape_.at(contact.arm), contact.normal),
            contact.escape_impulse);
      relax(motion_, contact, -dot(motion_.at(contact.arm) - contact.velocity, contact.normal),
            contact.impulse);
    }
  }
}

void World::remember_contacts() {
  for (const Contact& contact : contacts()) {
    Memory& memory = memories_[contact.pair.part][contact.pair.obstacle];
    if (memory.time != time_) memory = {.time = time_};
    memory.features[memory.count] = contact.point.feature;
    memory.impulses[memory.count++] = contact.impulse;
  }
}

}  // namespace sinew::pusht
