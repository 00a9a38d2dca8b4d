#pragma once

#include <ATen/core/Tensor.h>
#include <mujoco/mujoco.h>

#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace sinew {

struct RenderSettings {
  int height = 0;
  int width = 0;
  /// Each pixel is the mean of this many by this many. In software that costs far less than
  /// OpenGL's multisampling, which is never used.
  int samples = 1;
  /// The side of the shadow map, or 0 for no shadows.
  int shadow_size = 0;
  /// Whether the model's skybox is drawn, or black.
  bool sky = false;
  /// Flat faces around a cylinder or a sphere.
  int facets = 8;
};

/// MuJoCo's renderer for one model at one size and quality, without a display. Thread-safe: it
/// keeps an OpenGL context for each thread that draws at the same time.
class Renderer {
 public:
  /// `model` must outlive this object.
  Renderer(const mjModel& model, const RenderSettings& settings);
  ~Renderer();
  Renderer(const Renderer&) = delete;
  Renderer& operator=(const Renderer&) = delete;

  /// What the model's camera of that index sees in the state `data`: uint8 [height, width, 3].
  [[nodiscard]] at::Tensor draw(mjData& data, int camera) const;

  /// The OpenGL driver and its version. Fails if nothing can be drawn on this machine.
  [[nodiscard]] std::string driver() const;

 private:
  class Canvas;

  [[nodiscard]] std::unique_ptr<Canvas> take_canvas() const;
  void give_back(std::unique_ptr<Canvas> canvas) const;

  /// A shallow copy, which differs in its visual settings alone.
  mjModel model_;
  RenderSettings settings_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Canvas>> idle_;
};

}  // namespace sinew
