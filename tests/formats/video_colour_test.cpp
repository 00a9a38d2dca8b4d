#include "formats/video_colour.h"

#include <ATen/ATen.h>

#include "base/random.h"
#include "formats/video.h"
#include "support/support.h"

namespace sinew {
namespace {

struct YuvFrame {
  YuvFrame(std::int64_t height, std::int64_t width)
      : luma(at::zeros({height + (height % 2), width + (width % 2)}, at::kByte)),
        chroma(at::zeros({2, luma.size(0) / 2, luma.size(1) / 2}, at::kByte)),
        converter(height, width) {}

  void update(const at::Tensor& rgb) {
    converter.update(
        rgb.const_data_ptr<std::uint8_t>(),
        {.data = {luma.mutable_data_ptr<std::uint8_t>(), chroma[0].mutable_data_ptr<std::uint8_t>(),
                  chroma[1].mutable_data_ptr<std::uint8_t>()},
         .strides = {luma.size(1), chroma.size(2), chroma.size(2)}});
  }

  at::Tensor luma;
  at::Tensor chroma;
  YuvConverter converter;
};

TEST(YuvConverter, ConvertingOnlyTheChangesEqualsConvertingAfresh) {
  Random random(1, "changes");
  for (int trial = 0; trial < 30; ++trial) {
    const std::int64_t height = 1 + random.below(9);
    const std::int64_t width = 1 + random.below(100);
    const at::Tensor rgb = at::zeros({height, width, 3}, at::kByte);
    YuvFrame running(height, width);
    for (int frame = 0; frame < 20; ++frame) {
      rgb.view(-1)[random.below(rgb.numel())].bitwise_xor_(255);
      running.update(rgb);
      YuvFrame fresh(height, width);
      fresh.update(rgb);
      ASSERT_TRUE(running.luma.equal(fresh.luma) && running.chroma.equal(fresh.chroma));
      ASSERT_GE(running.luma.min().item<int>(), 16) << "the padding is filled too";
    }
  }
}

TEST(YuvConverter, FfmpegReadsBackAQuickVideosColours) {
  const test::TemporaryFolder folder;
  const at::Tensor colours =
      at::tensor({0, 0, 0, 255, 255, 255, 255, 0, 0, 0, 255, 0, 0, 0, 255, 30, 140, 200})
          .to(at::kByte)
          .view({-1, 1, 1, 3});
  VideoWriter video(folder / "quick.mp4", {.crf = 10, .is_quick = true});
  for (const at::Tensor& colour : colours.unbind()) video.add(colour.expand({35, 71, 3}));
  video.finish();
  const at::Tensor frames = read_video(folder / "quick.mp4");
  ASSERT_EQ(frames.sizes(), (at::IntArrayRef{6, 36, 72, 3}));
  EXPECT_LE((frames.to(at::kInt) - colours).abs().max().item<int>(), 3);
}

}  // namespace
}  // namespace sinew
