#include "envs/hover/scenery.h"

#include <algorithm>
#include <cmath>

namespace sinew::hover {
namespace {

constexpr float kEyeHeight = 1.85F;
constexpr float kEyeDistance = 3.3F;
/// In radians: from the x axis to the eye, and from the horizon down to the picture's centre.
constexpr float kEyeBearing = -0.42F;
constexpr float kEyePitch = 0.36F;
/// In heights of a picture of 4:3.
constexpr float kFocalLength = 1.1F;
constexpr float kNearestDepth = 0.4F;
/// In focal lengths from the picture's centre.
constexpr float kWidestSight = 4;

constexpr float kCellSize = 0.5F;
/// Half the side of the square in which targets are drawn.
constexpr float kPadReach = 1;

constexpr Ink kZenith{122, 170, 226};
constexpr Ink kHaze{226, 235, 245};
constexpr Ink kGround{184, 197, 214};
constexpr Ink kPad{238, 241, 246};
constexpr Ink kRuling{112, 130, 160};

Place eye_place() {
  return {kEyeDistance * std::cos(kEyeBearing), kEyeDistance * std::sin(kEyeBearing), kEyeHeight};
}

/// How much of a pixel that spans `footprint` metres lies within `reach` of 0.
float share_within(float place, float reach, float footprint) {
  const float half = footprint / 2;
  return std::max(std::min(place + half, reach) - std::max(place - half, -reach), 0.0F) / footprint;
}

/// Likewise, on the nearest line of the grid. Lines fade before they are too dense to tell apart.
float share_on_ruling(float place, float footprint) {
  const float offset = place - (kCellSize * std::floor((place / kCellSize) + 0.5F));
  const float clarity = std::max(1 - (3 * footprint / kCellSize), 0.0F);
  return clarity * share_within(offset, 0.006F, footprint);
}

/// `ray` points down. `across` and `below` are those of the next pixels.
Ink ground_ink(const Place& eye, const Place& ray, const Place& across, const Place& below) {
  const auto hit = [&](const Place& way, int axis) {
    return eye.at(axis) - (eye[2] * way.at(axis) / way[2]);
  };
  float on_pad = 1;
  float on_border = 1;
  float on_ruling = 0;
  float square = 0;
  for (const int axis : {0, 1}) {
    const float place = hit(ray, axis);
    const float footprint =
        std::abs(hit(across, axis) - place) + std::abs(hit(below, axis) - place) + 1e-6F;
    on_pad *= share_within(place, kPadReach - 0.01F, footprint);
    on_border *= share_within(place, kPadReach + 0.01F, footprint);
    on_ruling = std::max(on_ruling, share_on_ruling(place, footprint));
    square += place * place;
  }
  Ink ink = mix(kGround, kPad, std::max(on_pad, 0.5F / (1 + (square / 4))));
  ink = mix(ink, kRuling, std::max(0.5F * on_ruling, 0.8F * (on_border - on_pad)));
  return mix(ink, kHaze, square / (square + 1500));
}

}  // namespace

Camera::Camera(int height, int width)
    : centre_{static_cast<float>(width) / 2, static_cast<float>(height) / 2},
      focal_length_(kFocalLength * std::min(2 * centre_.y, 1.5F * centre_.x)) {
  const float x = -std::cos(kEyeBearing);
  const float y = -std::sin(kEyeBearing);
  const float level = std::cos(kEyePitch);
  const float dip = std::sin(kEyePitch);
  forward_ = {x * level, y * level, -dip};
  right_ = {y, -x, 0};
  down_ = {-x * dip, -y * dip, -level};
}

std::optional<Camera::Sight> Camera::see(const Place& place) const {
  const Place eye = eye_place();
  const auto along = [&](const Place& axis) {
    return ((place[0] - eye[0]) * axis[0]) + ((place[1] - eye[1]) * axis[1]) +
           ((place[2] - eye[2]) * axis[2]);
  };
  const float depth = along(forward_);
  const Spot offset{along(right_), along(down_)};
  const bool is_in_sight = std::isfinite(depth) && depth > kNearestDepth &&
                           (std::abs(offset.x) + std::abs(offset.y)) / depth < kWidestSight;
  if (!is_in_sight) return std::nullopt;
  const float scale = focal_length_ / depth;
  return Sight{.spot = centre_ + Spot{scale * offset.x, scale * offset.y}, .pixels_per_m = scale};
}

Place Camera::ray(Spot spot) const {
  const float x = (spot.x - centre_.x) / focal_length_;
  const float y = (spot.y - centre_.y) / focal_length_;
  return {forward_[0] + (x * right_[0]) + (y * down_[0]),
          forward_[1] + (x * right_[1]) + (y * down_[1]), forward_[2] + (y * down_[2])};
}

void draw_scenery(const Camera& camera, int height, int width, Sketch& sketch) {
  const Place eye = eye_place();
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      const Spot spot{static_cast<float>(x) + 0.5F, static_cast<float>(y) + 0.5F};
      const Place ray = camera.ray(spot);
      sketch.dot(x, y,
                 ray[2] > -1e-4F ? mix(kHaze, kZenith, std::clamp(6 * ray[2], 0.0F, 1.0F))
                                 : ground_ink(eye, ray, camera.ray(spot + Spot{1, 0}),
                                              camera.ray(spot + Spot{0, 1})));
    }
  }
}

}  // namespace sinew::hover
