#pragma once

#include <ATen/core/Tensor.h>
#include <mujoco/mujoco.h>

#include <array>
#include <memory>
#include <string>

#include "render/choice.h"
#include "render/snapshot.h"

namespace sinew {

/// What `--env.renderer` means on this machine. Fails if it names one that cannot draw here.
RendererKind choose_renderer(const RendererOptions& options);

/// For the log and the results: "cpu (...)", or "opengl (...)" with the driver and its version.
std::string renderer_name(RendererKind kind);

struct RenderSettings {
  int height = 0;
  int width = 0;
  /// Each pixel is the mean of this many by this many. On Mesa that costs far less than
  /// multisampling.
  int samples = 1;
  /// The side of the shadow map, or 0 for no shadows.
  int shadow_size = 0;
  /// Whether the model's skybox is drawn, or black.
  bool sky = false;
  /// Flat faces around a cylinder or a sphere.
  int facets = 8;
  /// In place of the four above: the model's own multisampling, shadows, skybox and tessellation,
  /// as robosuite and dm_control draw it.
  bool model_quality = false;
  /// Which groups are seen. The defaults are MuJoCo's.
  std::array<bool, mjNGROUP> geom_groups{true, true, true};
  std::array<bool, mjNGROUP> site_groups{true, true, true};
  /// Swaps left and right.
  bool mirror = false;
  RendererKind kind = RendererKind::kOpenGl;
  /// Keeps the CPU renderer from this processor's wider vectors. That changes no pixel.
  bool portable = false;
};

/// Draws the geoms and sites of one model, from any of its cameras, at one size and quality,
/// without a display. Thread-safe: one serves all simulations of a model, which then share its
/// meshes and textures. Nothing is prepared before the first picture. See docs/rendering.md.
class Renderer {
 public:
  /// The arrays of `model` must outlive this object.
  Renderer(const mjModel& model, const RenderSettings& settings);
  ~Renderer();
  Renderer(const Renderer&) = delete;
  Renderer& operator=(const Renderer&) = delete;

  /// What the model's camera of that index sees: uint8 [height, width, 3], top row first.
  [[nodiscard]] at::Tensor draw(const Snapshot& snapshot, int camera) const;
  /// The same for the present poses in `data`, with the colours of the renderer's own model.
  [[nodiscard]] at::Tensor draw(const mjData& data, int camera) const;

  /// `renderer_name` of its kind. Fails if that cannot draw on this machine.
  [[nodiscard]] std::string driver() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace sinew
