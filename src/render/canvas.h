#pragma once

#include <mujoco/mujoco.h>

#include <cstdint>
#include <memory>

namespace sinew {

/// Where a picture goes: RGB, top row first, of the model's offscreen size.
struct PictureTarget {
  std::uint8_t* rgb;
  bool mirror;
  /// Pictures of one camera and one source probably differ little. This can only save time.
  int camera;
  const void* source;
};

/// One thread's means of drawing the scenes of a model.
class Canvas {
 public:
  Canvas() = default;
  Canvas(const Canvas&) = delete;
  Canvas& operator=(const Canvas&) = delete;
  virtual ~Canvas() = default;

  virtual void draw(mjvScene& scene, const PictureTarget& target) = 0;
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
/// `portable` shuns this processor's wider vectors, and changes no pixel.
std::unique_ptr<Studio> make_cpu_studio(const mjModel& model, bool portable);

}  // namespace sinew
