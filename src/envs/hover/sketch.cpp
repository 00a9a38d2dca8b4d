#include "envs/hover/sketch.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>

namespace sinew::hover {
namespace {

/// Less changes no pixel.
constexpr float kFaintestOpacity = 1.0F / 512;
constexpr float kTinySquare = 1e-12F;

float dot_of(Spot a, Spot b) { return (a.x * b.x) + (a.y * b.y); }
float cross_of(Spot a, Spot b) { return (a.x * b.y) - (a.y * b.x); }
float length_of(Spot a) { return std::sqrt(dot_of(a, a)); }

/// The share of a pixel that a shape covers, from the distance of its centre outside the edge.
float coverage(float distance) { return std::clamp(0.5F - distance, 0.0F, 1.0F); }

/// The points within `radius` of a segment.
class Capsule {
 public:
  Capsule(Spot from, Spot to, float radius)
      : from_(from),
        along_(to - from),
        per_square_(1 / std::max(dot_of(along_, along_), kTinySquare)),
        radius_(radius) {}

  [[nodiscard]] float coverage_at(Spot spot) const {
    const Spot offset = spot - from_;
    const float share = std::clamp(dot_of(offset, along_) * per_square_, 0.0F, 1.0F);
    return coverage(length_of(offset - Spot{share * along_.x, share * along_.y}) - radius_);
  }

 private:
  Spot from_;
  Spot along_;
  float per_square_;
  float radius_;
};

}  // namespace

void Sketch::dot(int x, int y, Ink ink) {
  std::uint8_t* pixel = pixels_ + (3 * ((static_cast<std::ptrdiff_t>(y) * width_) + x));
  const auto lay = [&](std::uint8_t& channel, float value) {
    const auto under = static_cast<float>(channel);
    const float rounded_up = under + (ink.opacity * (value - under)) + 0.5F;
    channel = static_cast<std::uint8_t>(rounded_up);
  };
  lay(pixel[0], ink.red);
  lay(pixel[1], ink.green);
  lay(pixel[2], ink.blue);
}

template <class InkAt>
void Sketch::fill(Spot low, Spot high, const InkAt& ink_at) {
  const auto within = [](float place, int size) {
    return static_cast<int>(std::clamp(place, 0.0F, static_cast<float>(size)));
  };
  const int left = within(low.x, width_);
  const int right = within(high.x + 1, width_);
  const int bottom = within(high.y + 1, height_);
  for (int y = within(low.y, height_); y < bottom; ++y) {
    for (int x = left; x < right; ++x) {
      const Ink ink = ink_at(Spot{static_cast<float>(x) + 0.5F, static_cast<float>(y) + 0.5F});
      if (ink.opacity > kFaintestOpacity) dot(x, y, ink);
    }
  }
}

template <class InkAt>
void Sketch::fill_around(const Ellipse& shape, float margin, const InkAt& ink_at) {
  const Spot first = shape.first;
  const Spot second = shape.second;
  const Spot reach{length_of({first.x, second.x}) + margin,
                   length_of({first.y, second.y}) + margin};
  const float area = std::abs(cross_of(first, second));
  fill(shape.centre - reach, shape.centre + reach, [&](Spot spot) {
    // In the frame where the shape is a circle of radius `area`. The distance is to first order,
    // and stays finite for a circle that is seen edge on.
    const Spot offset = spot - shape.centre;
    const Spot round{cross_of(offset, second), cross_of(first, offset)};
    const Spot slope{(round.x * second.y) - (round.y * first.y),
                     (round.y * first.x) - (round.x * second.x)};
    const float square = dot_of(round, round) + kTinySquare;
    return ink_at((square - (area * std::sqrt(square))) /
                  std::sqrt(dot_of(slope, slope) + kTinySquare));
  });
}

void Sketch::stroke(Spot from, Spot to, float radius, Ink ink) {
  line(std::array{Knot{.spot = from}, Knot{.spot = to, .radius = radius, .ink = ink}});
}

void Sketch::line(std::span<const Knot> knots) {
  for (std::size_t i = 1; i < knots.size(); ++i) {
    const Knot& start = knots[i - 1];
    const Knot& end = knots[i];
    const Capsule part(start.spot, end.spot, end.radius);
    const Capsule before(knots[i > 1 ? i - 2 : 0].spot, start.spot, start.radius);
    const auto [left, right] = std::minmax(start.spot.x, end.spot.x);
    const auto [top, bottom] = std::minmax(start.spot.y, end.spot.y);
    const Spot margin{end.radius, end.radius};
    fill(Spot{left, top} - margin, Spot{right, bottom} + margin, [&](Spot spot) {
      const float covered = part.coverage_at(spot);
      if (i == 1 || covered == 0) return end.ink.faded(covered);
      const float laid = before.coverage_at(spot);
      if (laid >= covered) return end.ink.faded(0);
      return end.ink.faded((covered - laid) / (1 - (laid * end.ink.opacity)));
    });
  }
}

void Sketch::disc(const Ellipse& shape, Ink ink, float blur) {
  const float sharpness = 1 / blur;
  fill_around(shape, blur / 2,
              [&](float distance) { return ink.faded(coverage(distance * sharpness)); });
}

void Sketch::ring(const Ellipse& shape, float radius, Ink ink) {
  fill_around(shape, radius,
              [&](float distance) { return ink.faded(coverage(std::abs(distance) - radius)); });
}

void Sketch::ball(Spot centre, float radius, Ink lit, Ink shaded) {
  const Spot reach{radius, radius};
  const Spot highlight = centre - Spot{0.35F * radius, 0.45F * radius};
  const float per_pixel = 1 / (1.6F * radius);
  fill(centre - reach, centre + reach, [&](Spot spot) {
    const float shade = std::min(length_of(spot - highlight) * per_pixel, 1.0F);
    return mix(lit, shaded, shade).faded(coverage(length_of(spot - centre) - radius));
  });
}

}  // namespace sinew::hover
