#include "eval/filmer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "formats/video.h"
#include "render/picture.h"

namespace sinew {
namespace {

/// About 43 dB on LIBERO's cameras.
constexpr int kFilmCrf = 27;

at::Tensor side_by_side(std::vector<at::Tensor> pictures) {
  std::int64_t height = 0;
  for (const at::Tensor& picture : pictures) height = std::max(height, picture.size(0));
  for (at::Tensor& picture : pictures) {
    const std::int64_t missing = height - picture.size(0);
    if (missing > 0) picture = at::constant_pad_nd(picture, {0, 0, 0, 0, 0, missing});
  }
  return pictures.size() == 1 ? pictures.front() : at::cat(pictures, 1);
}

at::Tensor frame_of(const at::Tensor& view, const std::vector<at::Tensor>& cameras) {
  if (!view.defined()) return side_by_side(cameras);
  return cameras.empty() ? view : with_insets(view, cameras);
}

class Filmer final : public EpisodeWatcher {
 public:
  Filmer(fs::path path, const EnvSpec& spec)
      : path_(std::move(path)),
        steps_per_s_(spec.fps),
        fps_(std::min(spec.video_fps.value_or(spec.fps), spec.fps)),
        cameras_(feature_names(features_of_type(spec.observations, FeatureType::kVisual))) {}

  void before_step(RunningEpisode& episode, std::vector<float>& /*action*/) override {
    film(episode);
  }

  void finish(RunningEpisode& episode) override {
    if (episode.result().fault.empty()) film(episode);
    if (frames_ == 0) return;
    episode.result().video = path_;
    defer([this] {
      video_->finish();
      video_.reset();
    });
  }

 private:
  void film(RunningEpisode& episode) {
    // Each frame shows the first state that is not before the frame's own time.
    if (episode.result().steps * fps_ < frames_ * steps_per_s_) return;
    std::vector<at::Tensor> pictures;
    pictures.reserve(cameras_.size());
    for (const std::string& camera : cameras_) pictures.push_back(episode.observe(camera));
    at::Tensor view = episode.env().spectate();
    if (!view.defined() && pictures.empty()) return;
    ++frames_;
    defer([this, view = std::move(view), pictures = std::move(pictures)] {
      if (!video_) {
        video_.emplace(
            path_,
            VideoSettings{.fps = static_cast<double>(fps_), .crf = kFilmCrf, .is_quick = true});
      }
      video_->add(frame_of(view, pictures));
    });
  }

  fs::path path_;
  std::int64_t steps_per_s_;
  std::int64_t fps_;
  std::vector<std::string> cameras_;
  std::int64_t frames_ = 0;
  /// Only chores touch it. It is closed at once, since an encoder holds many frames.
  std::optional<VideoWriter> video_;
};

}  // namespace

std::unique_ptr<EpisodeWatcher> make_filmer(fs::path path, const EnvSpec& spec) {
  return std::make_unique<Filmer>(std::move(path), spec);
}

}  // namespace sinew
