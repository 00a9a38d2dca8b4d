#include "formats/video.h"

#include <ATen/ATen.h>

#include "base/error.h"
#include "base/random.h"
#include "formats/safetensors.h"
#include "formats/video_reader.h"
#include "support/support.h"

namespace sinew::test {
namespace {

/// Equal on x86. Elsewhere swscale rounds differently, while the next frame is over 100 away.
constexpr double kConversionLevels = 3;

at::Tensor decode_frames(VideoDecoder& decoder, const VideoFile& file,
                         const std::vector<std::int64_t>& frames) {
  at::Tensor pixels = at::zeros({std::ssize(frames), file.height(), file.width(), 3}, at::kByte);
  std::vector<FrameRequest> requests;
  requests.reserve(frames.size());
  for (const std::int64_t frame : frames) {
    requests.push_back({frame, pixels[std::ssize(requests)].mutable_data_ptr<std::uint8_t>()});
  }
  decoder.decode(file, requests);
  return pixels;
}

struct ReorderedVideo : ::testing::TestWithParam<const char*> {
  fs::path path = fixture(fmt::format("data/{}.mp4", GetParam()));
  at::Tensor expected = SafetensorsFile(fixture("data/videos.safetensors")).read(GetParam());
};

TEST_P(ReorderedVideo, AnyFramesInAnyOrderArePyavs) {
  const VideoFile file(path);
  EXPECT_EQ(file.codec(), GetParam());
  EXPECT_NEAR(file.times_s().back(), 19.0 / 30, 1e-9);
  const at::Tensor all = read_video(path);
  EXPECT_TRUE(close(all, expected, kConversionLevels));
  VideoDecoder decoder;
  Random random(0, "frames");
  for (std::int64_t trial = 0; trial < 60; ++trial) {
    std::vector<std::int64_t> frames{trial % 20};
    while (std::ssize(frames) <= 2 * (trial / 20)) frames.push_back(random.below(20));
    EXPECT_TRUE(decode_frames(decoder, file, frames).equal(all.index({at::tensor(frames)})));
  }
}

TEST_P(ReorderedVideo, JoiningChangesNoPixel) {
  const TemporaryFolder folder;
  const VideoFile file(path);
  VideoJoiner joiner(folder / "joined.mp4", 10, file);
  EXPECT_FALSE(joiner.accepts(
      VideoFile(fixture("data/lerobot/videos/observation.images.av1/chunk-000/file-000.mp4"))));
  joiner.append(file);
  joiner.append(file);
  joiner.finish();
  EXPECT_TRUE(read_video(folder / "joined.mp4").equal(read_video(path).repeat({2, 1, 1, 1})));
  EXPECT_NEAR(VideoFile(folder / "joined.mp4").times_s().back(), 3.9, 1e-9);
}

TEST_P(ReorderedVideo, SelfContainedPiecesDecodeInAnyOrder) {
  const TemporaryFolder folder;
  const VideoFile file(path);
  const at::Tensor all = read_video(path);
  VideoJoiner joiner(folder / "pieces.mp4", 30, file);
  std::vector<at::Tensor> pieces;
  Random random(0, "pieces");
  for (int trial = 0; trial < 30; ++trial) {
    const std::int64_t first = random.below(20);
    const FrameRange piece = file.self_contained({first, first + 1});
    EXPECT_TRUE(piece.first <= first && first < piece.end);
    joiner.append(file, piece);
    pieces.push_back(all.slice(0, piece.first, piece.end));
  }
  joiner.finish();
  EXPECT_LT(joiner.frame_count(), 30 * 20);
  EXPECT_TRUE(read_video(folder / "pieces.mp4").equal(at::cat(pieces)));
}

TEST_P(ReorderedVideo, DamageGivesAnErrorThatNamesTheFile) {
  const TemporaryFolder folder;
  const fs::path bad = folder / "bad.mp4";
  const std::string index_last = read_file(path);
  const VideoFile original(path);
  VideoJoiner joiner(bad, 30, original);
  joiner.append(original);
  joiner.finish();
  const std::string index_first = read_file(bad);
  for (const std::string& whole : {index_last, index_first}) {
    for (const std::size_t size : {std::size_t{0}, whole.size() / 3, whole.size() * 3 / 4}) {
      write_file(bad, whole.substr(0, size), Durability::kProcess);
      EXPECT_TRUE(fails_with([&] { const VideoFile file(bad); }, {"bad.mp4", "truncated"}));
    }
  }
  Random random(0, "damage");
  for (int trial = 0; trial < 150; ++trial) {
    std::string bytes = index_first;
    bytes[random.below(std::ssize(bytes))] = static_cast<char>(random.bits());
    write_file(bad, bytes, Durability::kProcess);
    try {
      const VideoFile file(bad);
      VideoDecoder().decode(file, {{file.frame_count() - 1, nullptr}, {0, nullptr}});
    } catch (const Error& error) {
      EXPECT_TRUE(contains(error.what(), {"bad.mp4"}));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Codecs, ReorderedVideo, ::testing::Values("h264", "hevc"));

TEST(Video, WrittenFramesKeepTheirColoursAndOrder) {
  const TemporaryFolder folder;
  const at::Tensor colours = at::tensor({200, 30, 30, 30, 200, 30, 30, 30, 200, 240, 240, 240});
  for (const VideoCodec codec : {VideoCodec::kH264, VideoCodec::kAv1}) {
    const fs::path path = folder / "new/a:b.mp4";
    VideoWriter writer(path, {.fps = 12.5, .codec = codec, .key_interval = 2});
    for (const at::Tensor& colour : colours.to(at::kByte).split(3)) {
      writer.add(colour.expand({33, 47, 3}));
    }
    EXPECT_TRUE(fails_with([&] { writer.add(at::zeros({8, 8, 3}, at::kByte)); }, {"one size"}));
    writer.finish();
    const std::int64_t pad = codec == VideoCodec::kH264 ? 1 : 0;
    EXPECT_TRUE(
        close(read_video(path), colours.view({4, 1, 1, 3}).expand({4, 33 + pad, 47 + pad, 3}), 8));
    EXPECT_NEAR(VideoFile(path).times_s().back(), 0.24, 1e-9);
    const std::string bytes = read_file(path);
    EXPECT_LT(bytes.find("moov"), bytes.find("mdat"));
  }
}

TEST(Video, AnUnfinishedFileLeavesNothing) {
  const TemporaryFolder folder;
  VideoWriter(folder / "a.mp4").add(at::zeros({16, 16, 3}, at::kByte));
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

}  // namespace
}  // namespace sinew::test
