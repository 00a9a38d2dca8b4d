#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <vector>

namespace sinew::pusht {

/// 0xRRGGBB.
using Colour = std::uint32_t;

/// A white square that is painted at one size and seen at another, through OpenCV's bilinear
/// `resize`. Only the pixels that the resize reads exist, and only those painted since the last
/// picture are resized again. Whatever is painted outside the square is dropped.
class Canvas {
 public:
  Canvas(int side, int picture_height, int picture_width);

  /// Whether anything painted in that row can be seen.
  [[nodiscard]] bool shows_row(int y) const { return rows_.keeps(y); }
  /// Both ends are included.
  void fill_row(int y, int first_x, int last_x, Colour colour);
  /// Mixes a share of `colour` into a pixel, even a locked one.
  void blend(int x, int y, Colour colour, float share);

  /// Keeps `fill_row` off the pixels that have this colour now, as if they were painted last.
  void lock(Colour colour);
  /// Makes what has been painted so far the background.
  void keep_as_background();
  /// uint8 [height, width, 3]. The canvas then shows the background again.
  at::Tensor take_picture();

 private:
  /// Two kept pixels along an axis, and their weights out of 2048.
  struct Taps {
    std::array<int, 2> kept;
    std::array<int, 2> weights;
  };

  struct Axis {
    Axis(int side, int picture_side);

    /// For each place in the square and the one past it: how many kept pixels come before.
    std::vector<int> kept_before;
    /// For each pixel of the picture.
    std::vector<Taps> taps;

    [[nodiscard]] bool keeps(int place) const {
      return place >= 0 && place + 1 < std::ssize(kept_before) &&
             kept_before[place + 1] > kept_before[place];
    }
  };

  /// Kept columns, from `begin` to before `end`.
  struct Run {
    int begin = INT32_MAX;
    int end = 0;

    void include(Run other);
  };

  Colour* kept_row(int row) { return &pixels_[row * columns_.kept_before.back()]; }
  void resize_painted(std::uint8_t* picture);

  int side_;
  Axis rows_;
  Axis columns_;
  std::vector<Colour> pixels_;
  /// For each kept row.
  std::vector<Run> painted_;
  std::vector<Colour> background_;
  std::vector<std::uint8_t> background_picture_;
};

}  // namespace sinew::pusht
