#pragma once

#include <cstdint>
#include <span>

namespace sinew::hover {

/// In pixels from the picture's top left corner.
struct Spot {
  float x = 0;
  float y = 0;

  friend Spot operator+(Spot a, Spot b) { return {a.x + b.x, a.y + b.y}; }
  friend Spot operator-(Spot a, Spot b) { return {a.x - b.x, a.y - b.y}; }
};

/// Each channel is in 0..255, and the opacity in 0..1.
struct Ink {
  float red = 0;
  float green = 0;
  float blue = 0;
  float opacity = 1;

  [[nodiscard]] constexpr Ink faded(float share) const {
    return {red, green, blue, opacity * share};
  }
};

/// `from` at a share of 0, and `to` at 1.
constexpr Ink mix(Ink from, Ink to, float share) {
  const auto between = [&](float a, float b) { return a + (share * (b - a)); };
  return {between(from.red, to.red), between(from.green, to.green), between(from.blue, to.blue),
          between(from.opacity, to.opacity)};
}

/// The points centre + cos(t) * first + sin(t) * second, which is how a small circle looks.
struct Ellipse {
  Spot centre;
  Spot first;
  Spot second;
};

/// A corner of a line, with the half width and the ink of the part that ends there.
struct Knot {
  Spot spot;
  float radius = 0;
  Ink ink;
};

/// Lays shapes with smooth edges over a picture. Each costs about as much as the pixels near it.
/// Coordinates must be finite; whatever lies outside the picture is dropped.
class Sketch {
 public:
  /// `pixels` is [height, width, 3], and must outlive this object.
  Sketch(std::uint8_t* pixels, int height, int width)
      : pixels_(pixels), height_(height), width_(width) {}

  /// The pixel must lie in the picture.
  void dot(int x, int y, Ink ink);
  /// With round ends.
  void stroke(Spot from, Spot to, float radius, Ink ink);
  /// Strokes whose joints get their ink only once.
  void line(std::span<const Knot> knots);
  /// Its edge fades over `blur` pixels.
  void disc(const Ellipse& shape, Ink ink, float blur = 1);
  void ring(const Ellipse& shape, float radius, Ink ink);
  /// A sphere that is `lit` at its upper left and `shaded` at its lower right.
  void ball(Spot centre, float radius, Ink lit, Ink shaded);

 private:
  /// Lays `ink_at(spot)` on each pixel between two corners.
  template <class InkAt>
  void fill(Spot low, Spot high, const InkAt& ink_at);
  /// Lays `ink_at(distance outside the edge)` on the pixels within `margin` of the shape.
  template <class InkAt>
  void fill_around(const Ellipse& shape, float margin, const InkAt& ink_at);

  std::uint8_t* pixels_;
  int height_;
  int width_;
};

}  // namespace sinew::hover
