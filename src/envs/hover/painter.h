#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace sinew::hover {

/// What a picture shows, in metres in the world's frame: z is up, and the ground is at 0.
struct View {
  /// The most points of a trail that are drawn: three seconds, at one for each step.
  static constexpr std::size_t kTrailLength = 300;

  std::array<float, 3> position{};
  /// wxyz, of unit length.
  std::array<float, 4> quaternion{1, 0, 0, 0};
  std::optional<std::array<float, 3>> target;
  /// Recent positions, oldest first. Only the last `kTrailLength` count.
  std::span<const std::array<float, 3>> trail;
};

/// Draws a flight for people, from a fixed camera. The drone is drawn larger than life, since its
/// 9 cm would be a few pixels; the target has its true size. Thread-safe.
class Painter {
 public:
  /// Draws the sky and the ground, which takes some milliseconds: make one when it is first needed.
  Painter(std::int64_t height, std::int64_t width);

  /// uint8 [height, width, 3], in new memory. Whatever is not finite, or out of sight, is left out.
  [[nodiscard]] at::Tensor paint(const View& view) const;

 private:
  at::Tensor background_;
};

}  // namespace sinew::hover
