#pragma once

#include <ATen/core/Tensor.h>

#include "base/random.h"

namespace sinew {

/// OpenVLA's augmentation, in the arithmetic of TensorFlow and of dlimp, its data library: a crop
/// of 90% of the area, and then these changes of colour in order. The defaults only crop the
/// centre.
struct CropAndJitter {
  /// As in `CroppedPicture`: dlimp draws the crop's top and left with one seed.
  double place = 0.5;
  /// Added to values in 0..1.
  double brightness = 0;
  /// Factors.
  double contrast = 1;
  double saturation = 1;
  double hue_turns = 0;

  /// From OpenVLA's ranges.
  static CropAndJitter draw(Random& random);
  /// In place, on a contiguous uint8 [height, width, 3].
  void apply(const at::Tensor& picture) const;
};

}  // namespace sinew
