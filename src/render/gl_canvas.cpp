// MuJoCo's own renderer.

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <vector>

#include "render/canvas.h"
#include "render/gl_context.h"

namespace sinew {
namespace {

/// A shallow copy of a model for MuJoCo to upload. It has no faces in the meshes that no shown geom
/// uses, no convex hulls, and textures of one texel.
class SlimModel {
 public:
  SlimModel(const mjModel& whole, const mjvOption& shown)
      : model_(whole),
        face_counts_(whole.nmesh, 0),
        no_hulls_(whole.nmesh, -1),
        ones_(whole.ntex, 1),
        texture_is_used_(whole.ntex) {
    const auto use = [&](int material) {
      const int texture =
          material < 0 ? -1 : whole.mat_texid[(material * mjNTEXROLE) + mjTEXROLE_RGB];
      if (texture >= 0) texture_is_used_[texture] = true;
    };
    for (int geom = 0; geom < whole.ngeom; ++geom) {
      if (shown.geomgroup[std::clamp(whole.geom_group[geom], 0, mjNGROUP - 1)] == 0) continue;
      use(whole.geom_matid[geom]);
      const int mesh = whole.geom_dataid[geom];
      const bool has_mesh = mesh >= 0 && whole.geom_type[geom] != mjGEOM_HFIELD;
      if (has_mesh) face_counts_[mesh] = whole.mesh_facenum[mesh];
    }
    for (int site = 0; site < whole.nsite; ++site) use(whole.site_matid[site]);
    for (int texture = 0; texture < whole.ntex; ++texture) {
      if (whole.tex_type[texture] == mjTEXTURE_SKYBOX) texture_is_used_[texture] = true;
    }
    model_.mesh_facenum = face_counts_.data();
    model_.mesh_graphadr = no_hulls_.data();
    model_.tex_width = model_.tex_height = ones_.data();
    model_.nskin = 0;
  }

  [[nodiscard]] const mjModel& get() const { return model_; }
  [[nodiscard]] bool uses_texture(int texture) const { return texture_is_used_[texture]; }

 private:
  mjModel model_;
  std::vector<int> face_counts_;
  std::vector<int> no_hulls_;
  std::vector<int> ones_;
  std::vector<bool> texture_is_used_;
};

/// Its contexts share textures. Each has its own display lists, since Mesa runs shared ones under a
/// lock. All of it is freed with the last context.
class GlStudio final : public Studio {
 public:
  GlStudio(const mjModel& model, const mjvOption& shown) : model_(model), slim_(model, shown) {}

  std::unique_ptr<Canvas> make_canvas() override;

  [[nodiscard]] const GlContext& first_context() const { return first_context_; }

  /// Uploads the model to the bound context.
  void furnish(mjrContext& resources) {
    // MuJoCo loads OpenGL's functions into globals whenever it makes a context.
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    mjr_defaultContext(&resources);
    mjr_makeContext(&slim_.get(), &resources, mjFONTSCALE_50);
    mjr_setBuffer(mjFB_OFFSCREEN, &resources);
    if (textures_.empty()) {
      for (int texture = 0; texture < model_.ntex; ++texture) {
        if (slim_.uses_texture(texture)) mjr_uploadTexture(&model_, &resources, texture);
      }
      mjr_finish();
      textures_.assign(resources.texture, resources.texture + model_.ntex);
    }
    std::ranges::copy(textures_, resources.texture);
  }

 private:
  const mjModel& model_;
  SlimModel slim_;
  GlContext first_context_;
  std::vector<unsigned> textures_;
};

class GlCanvas final : public Canvas {
 public:
  explicit GlCanvas(GlStudio& studio) : context_(&studio.first_context()) {
    const GlContext::Binding binding(context_);
    studio.furnish(resources_);
  }

  void draw(mjvScene& scene, const PictureTarget& target) override {
    const std::size_t width = resources_.offWidth;
    const std::size_t height = resources_.offHeight;
    const mjrRect viewport{0, 0, resources_.offWidth, resources_.offHeight};
    rows_.resize(3 * width * height);
    {
      const GlContext::Binding binding(context_);
      mjr_render(viewport, &scene, &resources_);
      mjr_readPixels(rows_.data(), nullptr, viewport, &resources_);
    }
    for (std::size_t y = 0; y < height; ++y) {
      const std::uint8_t* from = &rows_[3 * width * (height - 1 - y)];
      std::uint8_t* to = target.rgb + (3 * width * y);
      for (std::size_t x = 0; x < width; ++x) {
        std::memcpy(to + (3 * (target.mirror ? width - 1 - x : x)), from + (3 * x), 3);
      }
    }
  }

 private:
  GlContext context_;
  mjrContext resources_{};
  /// Bottom row first.
  std::vector<std::uint8_t> rows_;
};

std::unique_ptr<Canvas> GlStudio::make_canvas() { return std::make_unique<GlCanvas>(*this); }

}  // namespace

std::unique_ptr<Studio> make_gl_studio(const mjModel& model, const mjvOption& shown) {
  return std::make_unique<GlStudio>(model, shown);
}

}  // namespace sinew
