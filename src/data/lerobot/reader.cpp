#include "data/lerobot/reader.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "data/frame_tensors.h"
#include "data/lerobot/frame_table.h"
#include "data/lerobot/metadata.h"
#include "data/lerobot/video_camera.h"
#include "data/reader_caches.h"
#include "formats/image.h"

namespace sinew::lerobot {
namespace {

class Reader final : public Dataset {
 public:
  Reader(const fs::path& root, const DatasetOptions& options)
      : metadata_(read_metadata(root)),
        caches_(options.caches ? options.caches : std::make_shared<ReaderCaches>(options.cache_mb)),
        first_number_(caches_->claim_numbers(std::ssize(metadata_.features))),
        table_(metadata_, options.episodes, caches_->datasets()),
        info_{.source = root.string(),
              .format = "LeRobot " + metadata_.version,
              .robot_type = metadata_.robot_type,
              .fps = metadata_.fps,
              .episodes = table_.episodes(),
              .remarks = table_.remarks()} {
    for (const Feature& feature : metadata_.features) {
      // Who fetches depth cameras copies them, and needs no warning that they are not read.
      if (!options.fetches_depth || !metadata_.depth_cameras.contains(feature.name)) {
        add_feature(feature);
      }
    }
    link_tasks();
    remark_on_totals();
  }

  [[nodiscard]] const DatasetInfo& info() const override { return info_; }

  [[nodiscard]] const std::string& task(std::int64_t frame) const override {
    return metadata_.tasks.at(task_indices_.const_data_ptr<std::int64_t>()[frame]);
  }

  void read_feature(const Feature& feature, std::span<const std::int64_t> frames,
                    const at::Tensor& destination) const override {
    if (frames.empty()) return;
    auto* bytes = static_cast<std::uint8_t*>(destination.mutable_data_ptr());
    const std::size_t size = destination.nbytes() / frames.size();
    if (feature.dtype == "video") {
      videos_.at(feature.name).read(info_, frames, bytes);
    } else if (feature.dtype == "image") {
      read_pictures(feature, frames, {bytes, destination.nbytes()});
    } else {
      const at::Tensor column = table_.column(feature);
      const auto* rows = static_cast<const std::uint8_t*>(column.const_data_ptr());
      for (const std::int64_t frame : frames)
        bytes = std::copy_n(rows + (frame * size), size, bytes);
    }
  }

  void verify_files(std::span<const std::string> features,
                    std::span<const std::int64_t> episodes) const override {
    Features numeric;
    for (const std::string& name : features) {
      const Feature& feature = info_.feature(name);
      if (!feature.is_camera()) numeric.push_back(feature);
    }
    table_.load(numeric);
    at::parallel_for(0, std::ssize(episodes), 16, [&](std::int64_t begin, std::int64_t end) {
      for (const std::int64_t index : episodes.subspan(begin, end - begin)) {
        for (const std::string& name : features) {
          if (videos_.contains(name)) videos_.at(name).verify(info_.episode(index));
        }
      }
    });
  }

  [[nodiscard]] std::string file_of(std::int64_t frame) const override {
    return table_.path_of(frame).string();
  }

  [[nodiscard]] Statistics stored_statistics() const override { return read_statistics(metadata_); }

  [[nodiscard]] StoredFeature stored(const Feature& feature,
                                     const Episode& episode) const override {
    if (feature.dtype == "video") return videos_.at(feature.name).stored(episode);
    if (feature.dtype != "image" && feature.dtype != "string") return {};
    return {.items = table_.items(feature.name, episode.first_frame, episode.length)};
  }

  [[nodiscard]] const Files* lerobot_files() const override { return &files_; }

 private:
  void leave_out(const Feature& feature, std::string_view reason) {
    info_.remarks.push_back(fmt::format("'{}' is left out: {}.", feature.name, reason));
    log::warn("{}: {}", info_.source, info_.remarks.back());
  }

  void add_feature(Feature feature) {
    const ColumnKind kind = table_.file_of(0)->kind(feature.name);
    if (find_feature(index_features(), feature.name) != nullptr) {
      add_index_feature(feature);
    } else if (metadata_.depth_cameras.contains(feature.name)) {
      leave_out(feature, "Sinew does not read depth cameras");
    } else if (feature.dtype == "video") {
      add_video(feature);
    } else if (kind == ColumnKind::kAbsent) {
      leave_out(feature, "it is declared, but the table has no such column");
    } else if (feature.dtype == "image") {
      add_pictures(feature);
    } else if (kind == ColumnKind::kNumbers) {
      add_numbers(feature);
    } else {
      if (feature.dtype == "string" && feature.value_count() != 1) feature.dtype = "string list";
      info_.other_features.push_back(std::move(feature));
    }
  }

  void add_with_shape(Feature feature, std::vector<std::int64_t> shape) {
    if (shape != feature.shape) {
      info_.remarks.push_back(fmt::format("'{}' is declared as {}, but the files hold {}.",
                                          feature.name, feature.shape, shape));
      feature.shape = std::move(shape);
      feature.names.clear();
    }
    info_.features.push_back(std::move(feature));
  }

  void add_video(const Feature& feature) {
    VideoCamera& camera = videos_
                              .try_emplace(feature.name, metadata_, table_, feature,
                                           first_number_ + std::ssize(info_.features), *caches_)
                              .first->second;
    if (camera.has_files()) {
      add_with_shape(feature, camera.measure());
    } else {
      leave_out(feature, "it is declared as a camera, but has no video files");
      videos_.erase(feature.name);
    }
  }

  void add_pictures(const Feature& feature) {
    try {
      add_with_shape(feature, decode_picture(feature, 0).sizes().vec());
    } catch (const Error&) {
      // The picture is reported if and when this camera is used.
      info_.features.push_back(feature);
    }
  }

  void add_numbers(Feature feature) {
    if (!tensor_type(feature.dtype)) {
      feature.dtype = feature.dtype.find("int") != std::string::npos ? "int64" : "float32";
    }
    const std::int64_t width = table_.file_of(0)->width(feature.name);
    add_with_shape(feature, width == feature.value_count() ? feature.shape : std::vector{width});
  }

  void add_index_feature(const Feature& feature) {
    info_.features.push_back(feature);
    if (table_.file_of(0)->kind(feature.name) != ColumnKind::kAbsent) return;
    if (feature.name == "task_index" && metadata_.tasks.size() != 1) {
      fail("{} has no column task_index, so its frames have no task.", file_of(0));
    }
    info_.remarks.push_back(fmt::format("The table has no '{}'. It is derived.", feature.name));
    std::vector<double> values;
    for (const Episode& episode : info_.episodes) {
      for (std::int64_t row = 0; row < episode.length; ++row) {
        values.push_back(derive(feature.name, episode, row));
      }
    }
    const at::Tensor column = empty_frames(feature, info_.frame_count());
    table_.set_column(feature.name, column.copy_(at::tensor(values, at::kDouble)));
  }

  [[nodiscard]] double derive(std::string_view name, const Episode& episode,
                              std::int64_t row) const {
    if (name == "timestamp") return static_cast<double>(row) / metadata_.fps;
    if (name == "frame_index") return static_cast<double>(row);
    if (name == "episode_index") return static_cast<double>(episode.index);
    if (name == "index") return static_cast<double>(episode.first_frame + row);
    return static_cast<double>(metadata_.tasks.begin()->first);
  }

  void link_tasks() {
    for (const auto& [index, text] : metadata_.tasks) info_.tasks.push_back(text);
    task_indices_ = table_.column(info_.feature("task_index"));
    const auto* indices = task_indices_.const_data_ptr<std::int64_t>();
    for (std::int64_t frame = 0; frame < info_.frame_count(); ++frame) {
      if (frame > 0 && indices[frame] == indices[frame - 1]) continue;
      if (metadata_.tasks.contains(indices[frame])) continue;
      fail("{} refers to task {}, which meta/tasks.{} lacks. Add it there.", file_of(frame),
           indices[frame], metadata_.is_v3() ? "parquet" : "jsonl");
    }
    for (Episode& episode : info_.episodes) {
      if (episode.tasks.empty()) episode.tasks.push_back(task(episode.first_frame));
    }
  }

  void remark_on_totals() {
    const std::int64_t episodes = std::ssize(info_.episodes);
    const std::int64_t frames = info_.frame_count();
    if (metadata_.is_recording) {
      info_.format = "unfinished recording";
      info_.remarks.emplace_back(
          "The recording was not finished. LeRobot opens it after `sinew dataset convert`.");
    } else if (metadata_.total_episodes.value_or(episodes) != episodes ||
               metadata_.total_frames.value_or(frames) != frames) {
      info_.remarks.push_back(
          fmt::format("info.json states {} episodes and {} frames, but there are {} and {}.",
                      metadata_.total_episodes.value_or(episodes),
                      metadata_.total_frames.value_or(frames), episodes, frames));
    }
  }

  [[nodiscard]] std::string picture_name(const Feature& feature, std::int64_t frame) const {
    const Episode& episode = info_.episode_of_frame(frame);
    return fmt::format("{}: '{}' in frame {} of episode {}", file_of(frame), feature.name,
                       frame - episode.first_frame, episode.index);
  }

  [[nodiscard]] at::Tensor decode_picture(const Feature& feature, std::int64_t frame) const {
    return decode_image(table_.items(feature.name, frame, 1).front(), picture_name(feature, frame));
  }

  void read_pictures(const Feature& feature, std::span<const std::int64_t> frames,
                     std::span<std::uint8_t> pixels) const {
    FrameCache& cache = caches_->frames();
    const std::int64_t number =
        first_number_ + (&info_.feature(feature.name) - info_.features.data());
    const std::int64_t size = feature.value_count();
    for (std::int64_t i = 0; i < std::ssize(frames); ++i) {
      const FrameCache::Key key{.source = -1 - number, .frame = frames[i]};
      const std::span<std::uint8_t> target = pixels.subspan(i * size, size);
      if (cache.copy_to(key, target)) continue;
      const at::Tensor picture = decode_picture(feature, frames[i]);
      if (picture.sizes() != feature.shape) {
        fail(
            "{} has the shape {}, but the others have {}. Leave that episode out with "
            "--dataset.episodes.",
            picture_name(feature, frames[i]), picture.sizes().vec(), feature.shape);
      }
      std::memcpy(target.data(), picture.const_data_ptr(), size);
      if (cache.reserve(1, size)) cache.insert(key, {target.begin(), target.end()});
    }
  }

  Metadata metadata_;
  std::shared_ptr<ReaderCaches> caches_;
  /// What the caches call the first feature.
  std::int64_t first_number_;
  FrameTable table_;
  Files files_{metadata_, table_};
  DatasetInfo info_;
  std::map<std::string, VideoCamera> videos_;
  at::Tensor task_indices_;
};

}  // namespace

std::unique_ptr<Dataset> open(const fs::path& root, const DatasetOptions& options) {
  return std::make_unique<Reader>(root, options);
}

}  // namespace sinew::lerobot
