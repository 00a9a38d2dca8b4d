#pragma once

#include <array>
#include <optional>

#include "envs/hover/sketch.h"

namespace sinew::hover {

/// In metres. z is up.
using Place = std::array<float, 3>;

/// A fixed pinhole camera that sees the square where targets appear, the ground below it and the
/// horizon.
class Camera {
 public:
  struct Sight {
    Spot spot;
    float pixels_per_m = 0;
  };

  Camera(int height, int width);

  /// Empty for a place that is not finite, is behind the camera or is far outside the picture.
  [[nodiscard]] std::optional<Sight> see(const Place& place) const;
  /// The direction, not of unit length, in which `spot` lies.
  [[nodiscard]] Place ray(Spot spot) const;

 private:
  Spot centre_;
  float focal_length_;
  Place forward_{};
  Place right_{};
  Place down_{};
};

/// Covers a picture of the camera's size with the sky and the ground, which is ruled in half
/// metres.
void draw_scenery(const Camera& camera, int height, int width, Sketch& sketch);

}  // namespace sinew::hover
