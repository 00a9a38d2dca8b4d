#include "render/renderer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "render/canvas.h"
#include "render/gl_context.h"
#include "render/picture.h"

namespace sinew {
namespace {

/// Raised by any change to the CPU renderer that moves a pixel.
constexpr int kCpuRendererVersion = 1;

/// A shallow copy, which differs in its visual settings alone.
mjModel with_settings(mjModel model, const RenderSettings& settings) {
  model.vis.global.offheight = settings.height * settings.samples;
  model.vis.global.offwidth = settings.width * settings.samples;
  if (!settings.model_quality) {
    model.vis.quality.offsamples = 0;
    model.vis.quality.shadowsize = settings.shadow_size;
    model.vis.quality.numslices = settings.facets;
    model.vis.quality.numstacks = settings.facets / 4;
    model.vis.quality.numquads = 1;
  }
  // A shadow map takes 64 MB at the default size.
  if (std::count(model.light_castshadow, model.light_castshadow + model.nlight, 1) == 0) {
    model.vis.quality.shadowsize = 0;
  }
  // A snapshot holds nothing of these.
  model.nflex = model.nskin = model.nplugin = 0;
  return model;
}

mjvOption shown_parts(const RenderSettings& settings) {
  mjvOption shown;
  mjv_defaultOption(&shown);
  std::ranges::fill(shown.flags, 0);
  shown.flags[mjVIS_TEXTURE] = shown.flags[mjVIS_STATIC] = 1;
  std::ranges::copy(settings.geom_groups, shown.geomgroup);
  std::ranges::copy(settings.site_groups, shown.sitegroup);
  return shown;
}

/// A canvas, and MuJoCo's list of what is to be drawn on it.
class Easel {
 public:
  Easel(const mjModel& model, const RenderSettings& settings, std::unique_ptr<Canvas> canvas)
      : model_(model), shown_(shown_parts(settings)), canvas_(std::move(canvas)) {
    mjv_defaultScene(&scene_);
    mjv_makeScene(&model, &scene_, model.ngeom + model.nsite + 1);
    scene_.flags[mjRND_SHADOW] = static_cast<mjtByte>(model.vis.quality.shadowsize > 0);
    scene_.flags[mjRND_SKYBOX] = static_cast<mjtByte>(settings.sky || settings.model_quality);
  }
  ~Easel() { mjv_freeScene(&scene_); }
  Easel(const Easel&) = delete;
  Easel& operator=(const Easel&) = delete;

  void draw(const Snapshot& snapshot, const PictureTarget& target) {
    snapshot.lend_to(model_, data_);
    mjvCamera view;
    mjv_defaultCamera(&view);
    view.type = mjCAMERA_FIXED;
    view.fixedcamid = target.camera;
    // MuJoCo centres endless planes under the camera that the scene had before the update.
    mjv_updateCamera(&model_, &data_, &view, &scene_);
    mjv_updateScene(&model_, &data_, &shown_, nullptr, &view, mjCAT_STATIC | mjCAT_DYNAMIC,
                    &scene_);
    canvas_->draw(scene_, target);
  }

 private:
  mjModel model_;
  /// Empty but for what a snapshot lends it.
  mjData data_{};
  mjvOption shown_;
  mjvScene scene_{};
  std::unique_ptr<Canvas> canvas_;
};

}  // namespace

RendererKind choose_renderer(const RendererOptions& options) {
  if (options.name == "opengl") {
    renderer_name(RendererKind::kOpenGl);
    return RendererKind::kOpenGl;
  }
  return options.name == "auto" && has_graphics_card() ? RendererKind::kOpenGl : RendererKind::kCpu;
}

std::string renderer_name(RendererKind kind) {
  if (kind == RendererKind::kCpu) {
    return fmt::format("cpu (Sinew's rasteriser, version {})", kCpuRendererVersion);
  }
  static const std::string name = fmt::format("opengl ({})", GlContext().driver());
  return name;
}

struct Renderer::State {
  RenderSettings settings;
  mjModel model;
  std::mutex mutex;
  std::unique_ptr<Studio> studio;
  /// There are as many as threads have drawn at the same time.
  std::vector<std::unique_ptr<Easel>> idle;

  at::Tensor draw(const Snapshot& snapshot, int camera, const void* source) {
    if (camera < 0 || camera >= model.ncam) fail("MuJoCo's model has no camera {}.", camera);
    const auto& size = model.vis.global;
    at::Tensor picture = at::empty({size.offheight, size.offwidth, 3}, at::kByte);
    std::unique_ptr<Easel> easel = take_easel();
    easel->draw(snapshot, {.rgb = picture.data_ptr<std::uint8_t>(),
                           .mirror = settings.mirror,
                           .camera = camera,
                           .source = source});
    give_back(std::move(easel));
    return settings.samples == 1 ? picture : shrink_picture(picture, settings.samples);
  }

  std::unique_ptr<Easel> take_easel() {
    std::unique_lock lock(mutex);
    if (!idle.empty()) {
      std::unique_ptr<Easel> easel = std::move(idle.back());
      idle.pop_back();
      return easel;
    }
    if (!studio) {
      studio = settings.kind == RendererKind::kCpu ? make_cpu_studio(model, settings.portable)
                                                   : make_gl_studio(model, shown_parts(settings));
    }
    lock.unlock();
    return std::make_unique<Easel>(model, settings, studio->make_canvas());
  }

  void give_back(std::unique_ptr<Easel> easel) {
    const std::scoped_lock lock(mutex);
    idle.push_back(std::move(easel));
  }
};

Renderer::Renderer(const mjModel& model, const RenderSettings& settings)
    : state_(std::make_unique<State>()) {
  state_->settings = settings;
  if (settings.model_quality) state_->settings.samples = 1;
  state_->model = with_settings(model, state_->settings);
}

Renderer::~Renderer() = default;

at::Tensor Renderer::draw(const Snapshot& snapshot, int camera) const {
  return state_->draw(snapshot, camera, &snapshot);
}

at::Tensor Renderer::draw(const mjData& data, int camera) const {
  Snapshot snapshot;
  snapshot.take(state_->model, data);
  return state_->draw(snapshot, camera, &data);
}

std::string Renderer::driver() const { return renderer_name(state_->settings.kind); }

}  // namespace sinew
