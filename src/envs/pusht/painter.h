#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "envs/pusht/canvas.h"
#include "envs/pusht/world.h"

namespace sinew::pusht {

/// Draws a world with the pixels that gym-pusht gets from pygame and OpenCV.
class Painter {
 public:
  Painter(int height, int width);

  /// uint8 [height, width, 3], with a red cross at `target` if there is one.
  at::Tensor paint(const World& world, std::optional<Vec> target = std::nullopt);

 private:
  Canvas canvas_;
};

}  // namespace sinew::pusht
