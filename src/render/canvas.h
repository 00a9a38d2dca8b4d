#pragma once

#include <mujoco/mujoco.h>

#include <cstdint>
#include <memory>

namespace sinew {

/// Where a picture goes: RGB, top row first, of the model's offscreen size.
struct PictureTarget {
  std::uint8_t* rgb;
  bool mirror;
};

/// One thread's means of drawing the scenes of a model.
class Canvas {
 public:
  Canvas() = default;
  Canvas(const Canvas&) = delete;
  Canvas& operator=(const Canvas&) = delete;
  virtual ~Canvas() = default;

  /// `scene` is as the model's camera of that index sees it.
  virtual void draw(mjvScene& scene, int camera, const PictureTarget& target) = 0;
};

/// What the canvases of one model share. Thread-safe.
class Studio {
 public:
  Studio() = default;
  Studio(const Studio&) = delete;
  Studio& operator=(const Studio&) = delete;
  virtual ~Studio() = default;

  /// The canvas must not outlive this object.
  virtual std::unique_ptr<Canvas> make_canvas() = 0;
};

/// Both take size and quality from the visual settings of `model`, which must outlive the result.
/// `shown` says which groups will be drawn.
std::unique_ptr<Studio> make_gl_studio(const mjModel& model, const mjvOption& shown);
std::unique_ptr<Studio> make_cpu_studio(const mjModel& model);

}  // namespace sinew
