// The CPU renderer as a canvas. It draws again only what has changed since a camera's last picture.

#include <algorithm>
#include <list>
#include <mutex>

#include "base/error.h"
#include "render/canvas.h"
#include "render/cpu/painter.h"

namespace sinew::raster {
namespace {

/// Of pixels. The guard band must reach well past the picture.
constexpr int kLongestSide = 4096;
/// What a model keeps of earlier pictures: enough for two cameras of 64 simulations.
constexpr std::size_t kMostKept = 128;
constexpr std::size_t kMostKeptBytes = std::size_t{64} << 20;

struct KeptPicture {
  int camera = 0;
  const void* source = nullptr;
  Frame frame;
  /// Empty until it is drawn.
  std::vector<std::uint8_t> rgb;
};

/// Regions outside which two frames give the same pixels.
std::vector<Rect> changed_regions(const Frame& before, const Frame& now, const Rect& all) {
  if (before.view != now.view || before.lights != now.lights || before.mirror != now.mirror ||
      before.items.size() != now.items.size()) {
    return {all};
  }
  const Rect mirror =
      now.mirror ? Footprint(now.items[now.mirror->item], now.view, all).cells : Rect{};
  std::vector<Rect> regions;
  for (std::size_t i = 0; i < now.items.size(); ++i) {
    if (before.items[i] == now.items[i]) continue;
    for (const Item* item : {&before.items[i], &now.items[i]}) {
      regions.push_back(Footprint(*item, now.view, all).cells);
      if (now.mirror) regions.push_back(Footprint(*item, now.mirror->view, mirror).cells);
    }
  }
  return regions;
}

class CpuStudio final : public Studio {
 public:
  CpuStudio(const mjModel& model, const Kernels& kernels)
      : library_(model),
        grid_{.width = model.vis.global.offwidth,
              .height = model.vis.global.offheight,
              .multisampled = model.vis.quality.offsamples > 0},
        kernels_(kernels) {
    if (std::max(grid_.width, grid_.height) > kLongestSide) {
      fail("The CPU renderer draws at most {} pixels a side, not {} by {}.", kLongestSide,
           grid_.height, grid_.width);
    }
  }

  std::unique_ptr<Canvas> make_canvas() override;

  void draw(Painter& painter, const mjvScene& scene, const PictureTarget& target) {
    Frame frame = read_frame(scene, grid_, library_);
    std::vector<Rect> regions{grid_.cells()};
    // A shadow can fall anywhere.
    if (std::ranges::any_of(frame.lights, [](const Light& l) { return l.shadow.has_value(); })) {
      painter.paint(frame, regions, target.mirror, target.rgb);
      return;
    }
    KeptPicture kept = take(target);
    if (!kept.rgb.empty()) regions = changed_regions(kept.frame, frame, grid_.cells());
    kept.rgb.resize(std::size_t{3} * grid_.width * grid_.height);
    painter.paint(frame, regions, target.mirror, kept.rgb.data());
    kept.frame = std::move(frame);
    std::ranges::copy(kept.rgb, target.rgb);
    keep(std::move(kept));
  }

 private:
  /// That source's last picture, or else a copy of another's, which shares its background.
  KeptPicture take(const PictureTarget& target) {
    const std::scoped_lock lock(mutex_);
    KeptPicture taken{.camera = target.camera};
    const auto own = std::ranges::find_if(kept_, [&](const KeptPicture& picture) {
      return picture.camera == target.camera && picture.source == target.source;
    });
    if (own != kept_.end()) {
      taken = std::move(*own);
      kept_.erase(own);
    } else if (const auto other = std::ranges::find(kept_, target.camera, &KeptPicture::camera);
               other != kept_.end()) {
      taken = *other;
    }
    taken.source = target.source;
    return taken;
  }

  void keep(KeptPicture picture) {
    const std::scoped_lock lock(mutex_);
    const std::size_t most =
        std::clamp<std::size_t>(kMostKeptBytes / picture.rgb.size(), 1, kMostKept);
    kept_.push_front(std::move(picture));
    if (kept_.size() > most) kept_.pop_back();
  }

  Library library_;
  Grid grid_;
  const Kernels& kernels_;
  std::mutex mutex_;
  /// The newest first.
  std::list<KeptPicture> kept_;
};

class CpuCanvas final : public Canvas {
 public:
  CpuCanvas(CpuStudio& studio, Painter painter) : studio_(studio), painter_(std::move(painter)) {}

  void draw(mjvScene& scene, const PictureTarget& target) override {
    studio_.draw(painter_, scene, target);
  }

 private:
  CpuStudio& studio_;
  Painter painter_;
};

std::unique_ptr<Canvas> CpuStudio::make_canvas() {
  return std::make_unique<CpuCanvas>(*this, Painter(library_, grid_, kernels_));
}

}  // namespace
}  // namespace sinew::raster

namespace sinew {

std::unique_ptr<Studio> make_cpu_studio(const mjModel& model, bool portable) {
  const raster::Kernels* wide = portable ? nullptr : raster::avx2_kernels();
  return std::make_unique<raster::CpuStudio>(model, wide ? *wide : raster::portable_kernels());
}

}  // namespace sinew
