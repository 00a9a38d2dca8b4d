#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <vector>

namespace sinew {

/// The share of a picture's area that OpenVLA's crops keep, in training and afterwards.
inline constexpr float kOpenVlaCropArea = 0.9F;

/// A part of a picture with its proportions, enlarged to its size as by TensorFlow's bilinear
/// `crop_and_resize`.
struct CroppedPicture {
  /// `picture` is a contiguous uint8 [height, width, 3]. The part keeps `area` of it, and lies on
  /// the diagonal: at the top left for a `place` of 0, in the centre for 0.5.
  CroppedPicture(const at::Tensor& picture, float area, float place);

  /// Writes it into a picture of that size, with the rounding of TensorFlow's
  /// `convert_image_dtype`.
  void store(const at::Tensor& picture) const;

  /// Red, green and blue, row after row, in 0..1.
  std::array<std::vector<float>, 3> channels;
};

}  // namespace sinew
