#include "train/tensorboard_log.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/log.h"
#include "formats/tfrecord.h"
#include "formats/video_reader.h"
#include "parallel/world.h"

namespace sinew {
namespace {

constexpr std::int64_t kSheetRows = 2;
constexpr std::int64_t kSheetColumns = 3;
/// Wider frames are shrunk by a whole factor, which keeps a picture to a few hundred kilobytes.
constexpr std::int64_t kWidestFrame = 384;

bool has_record_checksums() {
  try {
    record_checksum("");
    return true;
  } catch (const Error&) {
    return false;
  }
}

at::Tensor contact_sheet(const fs::path& path) {
  constexpr std::int64_t kFrames = kSheetRows * kSheetColumns;
  const VideoFile video(path);
  at::Tensor frames = at::empty({kFrames, video.height(), video.width(), 3}, at::kByte);
  std::vector<FrameRequest> requests;
  requests.reserve(kFrames);
  for (std::int64_t i = 0; i < kFrames; ++i) {
    requests.push_back({.frame = i * (video.frame_count() - 1) / (kFrames - 1),
                        .rgb = frames[i].data_ptr<std::uint8_t>()});
  }
  VideoDecoder().decode(video, requests);
  const std::int64_t factor = std::min(((video.width() - 1) / kWidestFrame) + 1, video.height());
  frames = at::avg_pool2d(frames.permute({0, 3, 1, 2}).to(at::kFloat), factor).round();
  // From [frame, colour, y, x] to [row, y, column, x, colour].
  frames = frames.unflatten(0, {kSheetRows, kSheetColumns}).permute({0, 3, 1, 4, 2});
  return frames.flatten(2, 3).flatten(0, 1).to(at::kByte).contiguous();
}

}  // namespace

std::shared_ptr<TensorBoardLog> TensorBoardLog::open(const fs::path& output_dir,
                                                     std::int64_t steps_done) {
  if (!world().is_leader()) return nullptr;
  if (!has_record_checksums()) {
    log::warn(
        "This build writes no TensorBoard files. Rebuild with -DSINEW_WITH_TFRECORD=ON, or add "
        "--tensorboard=false.");
    return nullptr;
  }
  try {
    return std::make_shared<TensorBoardLog>(
        EventWriter(output_dir / "tensorboard", steps_done + 1));
  } catch (const std::runtime_error& error) {
    log::warn("The run goes on without TensorBoard files. {}", error.what());
    return nullptr;
  }
}

void TensorBoardLog::add_metrics(const Json& row) {
  std::map<std::string, double> values;
  for (const auto& [name, value] : row.items()) {
    if (value.is_number() && name != "step" && name != "version") values[name] = value;
  }
  attempt("scalars", [&] { writer_.add_scalars(row.at("step"), values); });
}

void TensorBoardLog::add_video(std::int64_t step, const std::string& tag, const fs::path& video) {
  attempt("frames", [&] { writer_.add_picture(step, tag, contact_sheet(video)); });
}

void TensorBoardLog::attempt(const std::string& what, const std::function<void()>& write) {
  try {
    write();
  } catch (const Error& error) {
    if (!warned_of_.insert(what).second) return;
    log::warn("The run goes on, but TensorBoard will lack {}. {}", what, error.what());
  }
}

}  // namespace sinew
