#include "envs/pusht/painter.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

namespace sinew::pusht {
namespace {

constexpr Colour kGoalColour = 0x90ee90;
constexpr Colour kWallColour = 0xd3d3d3;
constexpr Colour kBlockRim = 0x778899;
constexpr Colour kBlockFace = 0x8fa3b8;
constexpr Colour kPusherRim = 0x4169e1;
constexpr Colour kPusherFace = 0x4e7eff;
constexpr Colour kContactColour = 0xe74c3c;
constexpr Colour kTargetColour = 0xff0000;
constexpr int kRimWidth = 4;

struct Pixel {
  int x = 0;
  int y = 0;
};

using Quad = std::array<Pixel, 4>;

/// Halves go to the even side, as in Python. What is far out of sight stays so, within an int.
Pixel nearest_pixel(Vec point) {
  const auto whole = [](double value) {
    return static_cast<int>(std::lrint(std::clamp(value, -4.0 * kArenaSide, 4.0 * kArenaSide)));
  };
  return {whole(point.x), whole(point.y)};
}

Quad nearest_pixels(const Rectangle& rectangle) {
  Quad quad;
  std::ranges::transform(rectangle.corners, quad.begin(), nearest_pixel);
  return quad;
}

/// Each row runs between the two sides that cross it. A side owns its upper end, and its lower end
/// only in the last row.
void fill_quad(Canvas& canvas, const Quad& quad, Colour colour) {
  const auto [top, bottom] = std::minmax({quad[0].y, quad[1].y, quad[2].y, quad[3].y});
  for (int y = top; y <= bottom; ++y) {
    if (!canvas.shows_row(y)) continue;
    int first = kArenaSide;
    int last = -1;
    for (int side = 0; side < 4; ++side) {
      const auto [upper, lower] =
          std::ranges::minmax(quad[side], quad[(side + 1) % 4], {}, &Pixel::y);
      if (upper.y == lower.y || y < upper.y || y > lower.y || (y == lower.y && y != bottom))
        continue;
      const int x = upper.x * (lower.y - upper.y) + (y - upper.y) * (lower.x - upper.x);
      first = std::min(first, x / (lower.y - upper.y));
      last = std::max(last, x / (lower.y - upper.y));
    }
    canvas.fill_row(y, first, last, colour);
  }
}

/// The midpoint circle as pygame fills it: an even number of pixels wide, around the upper left
/// corner of the pixel `centre`.
void fill_disc(Canvas& canvas, Pixel centre, int radius, Colour colour) {
  const auto fill_rows = [&](int half_height, int half_width) {
    for (const int y : {centre.y - half_height, centre.y + half_height - 1}) {
      canvas.fill_row(y, centre.x - half_width, centre.x + half_width - 1, colour);
    }
  };
  const auto leaves = [&](int x, int y) {
    return (x + 1) * (x + 1) + y * (y - 1) >= radius * radius;
  };
  for (int x = 0, y = radius; x < y;) {
    if (leaves(x, y)) --y;
    ++x;
    fill_rows(x, y);
    if (leaves(x, y)) fill_rows(y, x);
  }
}

/// A line seen along its longer axis, so that one loop serves both flat and steep ones.
struct Stroke {
  Stroke(Pixel first, Pixel last, bool is_steep)
      : steep(is_steep), from(swapped(first)), to(swapped(last)) {}

  /// Between the canvas's axes and the stroke's, either way.
  [[nodiscard]] Pixel swapped(Pixel pixel) const { return steep ? Pixel{pixel.y, pixel.x} : pixel; }

  bool steep;
  Pixel from;
  Pixel to;
};

/// Where the line from `first` to `last` enters the arena, if it does.
std::optional<Pixel> entry_of(Pixel first, Pixel last) {
  double enters = 0;
  double leaves = 1;
  for (const auto axis : {&Pixel::x, &Pixel::y}) {
    const double way = last.*axis - first.*axis;
    if (way == 0) {
      if (first.*axis < 0 || first.*axis > kArenaSide) return std::nullopt;
      continue;
    }
    const auto [early, late] =
        std::minmax({-(first.*axis) / way, (kArenaSide - first.*axis) / way});
    enters = std::max(enters, early);
    leaves = std::min(leaves, late);
  }
  if (enters > leaves) return std::nullopt;
  return Pixel{first.x + static_cast<int>(std::lround((last.x - first.x) * enters)),
               first.y + static_cast<int>(std::lround((last.y - first.y) * enters))};
}

/// Bresenham's line, four pixels thick along its shorter axis. pygame starts it afresh where it
/// comes into sight, which shows when the block has been forced through a wall.
void draw_thick_line(Canvas& canvas, Pixel first, Pixel last, Colour colour) {
  const std::optional<Pixel> entry = entry_of(first, last);
  if (!entry) return;
  const Stroke line(first, last, std::abs(last.x - first.x) <= std::abs(last.y - first.y));
  const int length = std::abs(line.to.x - line.from.x);
  const int rise = std::abs(line.to.y - line.from.y);
  Pixel at = line.swapped(*entry);
  for (int left = std::abs(line.to.x - at.x), slack = length / 2; left >= 0; --left) {
    const Pixel low = line.swapped({at.x, at.y - 1});
    const Pixel high = line.swapped({at.x, at.y + 2});
    for (int y = low.y; y <= high.y; ++y) canvas.fill_row(y, low.x, high.x, colour);
    at.x += line.from.x < line.to.x ? 1 : -1;
    slack -= rise;
    if (slack < 0) {
      slack += length;
      at.y += line.from.y < line.to.y ? 1 : -1;
    }
  }
}

/// pymunk's rounded line is a thick one, a band and two discs. The band's offset has lost its
/// signs, so for half of all slopes it does not stand at right angles.
void draw_rim(Canvas& canvas, Pixel first, Pixel last, Colour colour) {
  constexpr int kRadius = kRimWidth / 2;
  const Vec across{std::abs(1.0 * (last.y - first.y)), std::abs(1.0 * (last.x - first.x))};
  if (dot(across, across) == 0) return;
  const Pixel offset = nearest_pixel(across * (kRadius / std::sqrt(dot(across, across))));
  draw_thick_line(canvas, first, last, colour);
  fill_quad(canvas,
            {{{first.x - offset.x, first.y - offset.y},
              {first.x + offset.x, first.y + offset.y},
              {last.x + offset.x, last.y + offset.y},
              {last.x - offset.x, last.y - offset.y}}},
            colour);
  fill_disc(canvas, first, kRadius, colour);
  fill_disc(canvas, last, kRadius, colour);
}

/// Wu's line, in single precision.
void draw_smooth_line(Canvas& canvas, Pixel first, Pixel last, Colour colour) {
  Stroke line(first, last, std::abs(last.x - first.x) < std::abs(last.y - first.y));
  if (line.to.x < line.from.x) std::swap(line.from, line.to);
  const auto blend = [&](int x, int y, float share) {
    const Pixel pixel = line.swapped({x, y});
    canvas.blend(pixel.x, pixel.y, colour, share);
  };
  // pygame counts heights from one, which shows in the rounding.
  const float slope =
      static_cast<float>(line.to.y - line.from.y) / std::max(line.to.x - line.from.x, 1);
  auto height = static_cast<float>(line.from.y + 1);
  for (int x = line.from.x; x < line.to.x; ++x) {
    const auto below = static_cast<int>(std::floor(height));
    const float share = 1 - height + below;
    blend(x, below - 1, share);
    if (below < height) blend(x, below, 1 - share);
    height += slope;
  }
  blend(line.to.x, line.to.y, 1);
}

void draw_cross(Canvas& canvas, Pixel centre, Colour colour) {
  constexpr int kReach = 21;
  constexpr int kHalfWidth = 2;
  for (int y = -kReach; y <= kReach; ++y) {
    const int reach = std::abs(y) <= kHalfWidth ? kReach : kHalfWidth;
    canvas.fill_row(centre.y + y, centre.x - reach, centre.x + reach, colour);
  }
}

}  // namespace

Painter::Painter(int height, int width) : canvas_(kArenaSide, height, width) {
  for (const Rectangle& part : goal_block()) fill_quad(canvas_, nearest_pixels(part), kGoalColour);
  for (const Capsule& wall : kWalls) {
    draw_rim(canvas_, nearest_pixel(wall.ends[0]), nearest_pixel(wall.ends[1]), kWallColour);
  }
  canvas_.lock(kWallColour);
  canvas_.keep_as_background();
}

at::Tensor Painter::paint(const World& world, std::optional<Vec> target) {
  for (const Rectangle& part : world.block()) {
    const Quad quad = nearest_pixels(part);
    fill_quad(canvas_, quad, kBlockFace);
    for (int side = 0; side < 4; ++side) {
      draw_rim(canvas_, quad[side], quad[(side + 1) % 4], kBlockRim);
    }
  }
  constexpr auto kRadius = static_cast<int>(kPusherRadius);
  fill_disc(canvas_, nearest_pixel(world.pusher()), kRadius, kPusherRim);
  fill_disc(canvas_, nearest_pixel(world.pusher()), kRadius - kRimWidth, kPusherFace);
  // pymunk's debugging marks are left on in the original, so policies have learnt with them.
  for (const Contact& contact : world.contacts()) {
    draw_smooth_line(canvas_, nearest_pixel(contact.point.on_capsule - contact.normal * 2),
                     nearest_pixel(contact.point.on_rectangle + contact.normal * 2),
                     kContactColour);
  }
  if (target) draw_cross(canvas_, nearest_pixel(*target), kTargetColour);
  return canvas_.take_picture();
}

}  // namespace sinew::pusht
