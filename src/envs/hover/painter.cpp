#include "envs/hover/painter.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "envs/hover/scenery.h"
#include "envs/hover/sketch.h"
#include "envs/hover/task.h"

namespace sinew::hover {
namespace {

/// How many times larger than life the drone is.
constexpr float kMagnification = 4;
/// The real drone's, in metres: from its centre up to the blades, and their length.
constexpr float kRotorHeight = 0.011F;
constexpr float kRotorRadius = 0.0225F;
/// Points of a trail that are closer than this many pixels are merged.
constexpr float kShortestTrailPart = 4;

constexpr Ink kShadow{38, 52, 84};
constexpr Ink kFrame{30, 35, 48};
constexpr Ink kShell{150, 162, 186};
constexpr Ink kFrontRotor{0, 132, 255};
constexpr Ink kRearRotor{58, 68, 92};
constexpr Ink kOldTrail{150, 90, 240, 0};
constexpr Ink kNewTrail{0, 122, 255, 0.95F};
constexpr Ink kTargetLit{255, 214, 150, 0.95F};
constexpr Ink kTargetShaded{232, 62, 30, 0.9F};

constexpr Place kAlongX{1, 0, 0};
constexpr Place kAlongY{0, 1, 0};

Place moved(const Place& from, const Place& way, float distance) {
  return {from[0] + (distance * way[0]), from[1] + (distance * way[1]),
          from[2] + (distance * way[2])};
}

Place on_ground(const Place& place) { return {place[0], place[1], 0}; }

/// The drone's axes in the world's frame.
struct Attitude {
  Place forward;
  Place left;
  Place up;
};

Attitude attitude_of(const std::array<float, 4>& quaternion) {
  const auto [w, x, y, z] = quaternion;
  return {
      .forward = {1 - (2 * ((y * y) + (z * z))), 2 * ((x * y) + (w * z)), 2 * ((x * z) - (w * y))},
      .left = {2 * ((x * y) - (w * z)), 1 - (2 * ((x * x) + (z * z))), 2 * ((y * z) + (w * x))},
      .up = {2 * ((x * z) + (w * y)), 2 * ((y * z) - (w * x)), 1 - (2 * ((x * x) + (y * y)))}};
}

/// One picture in the making. Sizes are in metres.
class Scene {
 public:
  Scene(const View& view, const Camera& camera, Sketch sketch)
      : view_(&view), attitude_(attitude_of(view.quaternion)), camera_(camera), sketch_(sketch) {}

  /// Far things first.
  void draw() {
    const std::optional<Place>& target = view_->target;
    if (target) draw_target_footing(*target);
    draw_drone_footing();
    const bool hides_drone = target && nearness(*target) > nearness(view_->position);
    if (target && !hides_drone) draw_target(*target);
    draw_trail();
    draw_drone();
    if (hides_drone) draw_target(*target);
  }

 private:
  [[nodiscard]] float nearness(const Place& place) const {
    return camera_.see(place).value_or(Camera::Sight{}).pixels_per_m;
  }

  /// From the real drone's own frame to the world's.
  [[nodiscard]] Place on_drone(float forward, float left, float up) const {
    const Place ahead = moved(view_->position, attitude_.forward, kMagnification * forward);
    return moved(moved(ahead, attitude_.left, kMagnification * left), attitude_.up,
                 kMagnification * up);
  }

  [[nodiscard]] std::optional<Ellipse> circle(const Place& centre, const Place& first,
                                              const Place& second, float radius) const {
    const auto middle = camera_.see(centre);
    const auto one = camera_.see(moved(centre, first, radius));
    const auto other = camera_.see(moved(centre, second, radius));
    if (!middle || !one || !other) return std::nullopt;
    return Ellipse{middle->spot, one->spot - middle->spot, other->spot - middle->spot};
  }

  void rod(const Place& from, const Place& to, float radius, Ink ink) {
    const auto start = camera_.see(from);
    const auto end = camera_.see(to);
    if (start && end) sketch_.stroke(start->spot, end->spot, radius * start->pixels_per_m, ink);
  }

  /// Dashes, which start at the ground so that they stand still while their top moves.
  void drop_line(const Place& place, Ink ink) {
    constexpr float kPeriod = 0.08F;
    constexpr int kMostDashes = 64;
    for (int i = 0; i < kMostDashes && static_cast<float>(i) * kPeriod < place[2]; ++i) {
      const float low = static_cast<float>(i) * kPeriod;
      rod({place[0], place[1], low}, {place[0], place[1], std::min(low + (kPeriod / 2), place[2])},
          0.004F, ink);
    }
  }

  void draw_target_footing(const Place& target) {
    if (const auto mark = circle(on_ground(target), kAlongX, kAlongY, kArrivalDistance)) {
      sketch_.disc(*mark, kTargetShaded.faded(0.35F));
    }
    drop_line(target, kTargetShaded.faded(0.6F));
  }

  void draw_target(const Place& target) {
    if (const auto sight = camera_.see(target)) {
      sketch_.ball(sight->spot, kArrivalDistance * sight->pixels_per_m, kTargetLit, kTargetShaded);
    }
  }

  /// The sun is overhead, so that a shadow tells where its owner is.
  void draw_drone_footing() {
    const float blur = 1 + (0.02F * nearness(on_ground(view_->position)));
    const auto shadow = [&](const Place& centre, float radius, float darkness) {
      const auto shape = circle(on_ground(centre), on_ground(attitude_.forward),
                                on_ground(attitude_.left), kMagnification * radius);
      if (shape) sketch_.disc(*shape, kShadow.faded(darkness), blur);
    };
    for (const float forward : {-kRotorLever, kRotorLever}) {
      for (const float left : {-kRotorLever, kRotorLever}) {
        shadow(on_drone(forward, left, 0), kRotorRadius, 0.2F);
      }
    }
    shadow(view_->position, 0.018F, 0.35F);
    drop_line(view_->position, kShadow.faded(0.4F));
  }

  void draw_trail() {
    const auto trail = view_->trail.last(std::min(view_->trail.size(), View::kTrailLength));
    std::vector<Knot> knots;
    for (std::size_t i = 0; i < trail.size(); ++i) {
      const auto sight = camera_.see(trail[i]);
      if (!sight) {
        sketch_.line(knots);
        knots.clear();
        continue;
      }
      if (!knots.empty() && i + 1 < trail.size()) {
        const Spot step = sight->spot - knots.back().spot;
        if (std::abs(step.x) + std::abs(step.y) < kShortestTrailPart) continue;
      }
      const float youth = 1 - (static_cast<float>(trail.size() - i) / View::kTrailLength);
      knots.push_back({.spot = sight->spot,
                       .radius = (0.005F + (0.008F * youth)) * sight->pixels_per_m,
                       .ink = mix(kOldTrail, kNewTrail, youth)});
    }
    sketch_.line(knots);
  }

  void draw_drone() {
    constexpr float kOffset = kRotorLever;
    std::array<Spot, 4> rotors{
        {{kOffset, -kOffset}, {-kOffset, -kOffset}, {-kOffset, kOffset}, {kOffset, kOffset}}};
    std::ranges::sort(rotors, {}, [&](Spot at) { return nearness(on_drone(at.x, at.y, 0)); });
    draw_rotor(rotors[0].x, rotors[0].y);
    draw_rotor(rotors[1].x, rotors[1].y);
    rod(on_drone(-0.007F, 0, 0), on_drone(0.007F, 0, 0), kMagnification * 0.009F, kFrame);
    if (const auto sight = camera_.see(on_drone(0, 0, 0.004F))) {
      sketch_.ball(sight->spot, kMagnification * 0.009F * sight->pixels_per_m, kShell, kFrame);
    }
    draw_rotor(rotors[2].x, rotors[2].y);
    draw_rotor(rotors[3].x, rotors[3].y);
  }

  /// With its arm and motor. The blades are a blur, which is coloured at the front.
  void draw_rotor(float forward, float left) {
    const Place hub = on_drone(forward, left, kRotorHeight);
    rod(on_drone(forward / 4, left / 4, 0), on_drone(forward, left, 0), kMagnification * 0.0025F,
        kFrame);
    rod(on_drone(forward, left, -0.004F), hub, kMagnification * 0.0035F, kFrame);
    const auto blades =
        circle(hub, attitude_.forward, attitude_.left, kMagnification * kRotorRadius);
    if (!blades) return;
    const Ink ink = forward > 0 ? kFrontRotor : kRearRotor;
    sketch_.disc(*blades, ink.faded(0.3F));
    sketch_.ring(*blades, 0.0045F * nearness(hub), ink.faded(0.9F));
  }

  const View* view_;
  Attitude attitude_;
  Camera camera_;
  Sketch sketch_;
};

}  // namespace

Painter::Painter(std::int64_t height, std::int64_t width)
    : background_(at::zeros({height, width, 3}, at::kByte)) {
  const auto rows = static_cast<int>(height);
  const auto columns = static_cast<int>(width);
  Sketch sketch(background_.mutable_data_ptr<std::uint8_t>(), rows, columns);
  draw_scenery(Camera(rows, columns), rows, columns, sketch);
}

at::Tensor Painter::paint(const View& view) const {
  at::Tensor picture = at::empty_like(background_);
  auto* pixels = picture.mutable_data_ptr<std::uint8_t>();
  std::copy_n(background_.const_data_ptr<std::uint8_t>(), background_.numel(), pixels);
  const auto rows = static_cast<int>(picture.size(0));
  const auto columns = static_cast<int>(picture.size(1));
  Scene(view, Camera(rows, columns), Sketch(pixels, rows, columns)).draw();
  return picture;
}

}  // namespace sinew::hover
