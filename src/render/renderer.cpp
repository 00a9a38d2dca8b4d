#include "render/renderer.h"

#include <cstdint>

#include "render/gl_context.h"
#include "render/picture.h"

namespace sinew {

/// An OpenGL context with the model's shapes uploaded, and the buffers for one picture.
class Renderer::Canvas {
 public:
  Canvas(const mjModel& model, const RenderSettings& settings)
      : viewport_{0, 0, model.vis.global.offwidth, model.vis.global.offheight},
        rgb_(std::size_t{3} * viewport_.width * viewport_.height) {
    mjv_defaultOption(&shown_);
    mjv_defaultScene(&scene_);
    mjv_makeScene(&model, &scene_, model.ngeom + model.nsite);
    scene_.flags[mjRND_SHADOW] = static_cast<mjtByte>(settings.shadow_size > 0);
    scene_.flags[mjRND_SKYBOX] = static_cast<mjtByte>(settings.sky);
    const GlContext::Binding binding(gl_);
    mjr_defaultContext(&resources_);
    mjr_makeContext(&model, &resources_, mjFONTSCALE_50);
    mjr_setBuffer(mjFB_OFFSCREEN, &resources_);
  }

  ~Canvas() {
    mjv_freeScene(&scene_);
    const GlContext::Binding binding(gl_);
    mjr_freeContext(&resources_);
  }

  Canvas(const Canvas&) = delete;
  Canvas& operator=(const Canvas&) = delete;

  /// The samples, bottom row first, until the next call.
  std::span<const std::uint8_t> draw(const mjModel& model, mjData& data, int camera) {
    mjvCamera view;
    mjv_defaultCamera(&view);
    view.type = mjCAMERA_FIXED;
    view.fixedcamid = camera;
    mjv_updateScene(&model, &data, &shown_, nullptr, &view, mjCAT_STATIC | mjCAT_DYNAMIC, &scene_);
    const GlContext::Binding binding(gl_);
    mjr_render(viewport_, &scene_, &resources_);
    mjr_readPixels(rgb_.data(), nullptr, viewport_, &resources_);
    return rgb_;
  }

  [[nodiscard]] const GlContext& gl() const { return gl_; }

 private:
  GlContext gl_;
  mjrRect viewport_;
  std::vector<std::uint8_t> rgb_;
  mjvOption shown_{};
  mjvScene scene_{};
  mjrContext resources_{};
};

Renderer::Renderer(const mjModel& model, const RenderSettings& settings)
    : model_(model), settings_(settings) {
  model_.vis.global.offheight = settings.height * settings.samples;
  model_.vis.global.offwidth = settings.width * settings.samples;
  model_.vis.quality.offsamples = 0;
  model_.vis.quality.shadowsize = settings.shadow_size;
  model_.vis.quality.numslices = settings.facets;
  model_.vis.quality.numstacks = settings.facets / 4;
  model_.vis.quality.numquads = 1;
}

Renderer::~Renderer() = default;

at::Tensor Renderer::draw(mjData& data, int camera) const {
  std::unique_ptr<Canvas> canvas = take_canvas();
  at::Tensor picture = resolve_samples(canvas->draw(model_, data, camera), settings_.height,
                                       settings_.width, settings_.samples);
  give_back(std::move(canvas));
  return picture;
}

std::string Renderer::driver() const {
  std::unique_ptr<Canvas> canvas = take_canvas();
  std::string name = canvas->gl().driver();
  give_back(std::move(canvas));
  return name;
}

std::unique_ptr<Renderer::Canvas> Renderer::take_canvas() const {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    lock.unlock();
    return std::make_unique<Canvas>(model_, settings_);
  }
  std::unique_ptr<Canvas> canvas = std::move(idle_.back());
  idle_.pop_back();
  return canvas;
}

void Renderer::give_back(std::unique_ptr<Canvas> canvas) const {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(canvas));
}

}  // namespace sinew
