#include "data/crop_and_jitter.h"

#include <ATen/ATen.h>

#include "formats/safetensors.h"
#include "support/support.h"

namespace sinew::test {
namespace {

// See tools/fixtures/make_tensorflow_pictures.py.
TEST(CropAndJitter, IsWithinOneLevelOfTensorFlow) {
  const SafetensorsFile file(fixture("pictures/tensorflow.safetensors"));
  const at::Tensor jitters = file.read("jitters");
  for (std::int64_t i = 0; i < jitters.size(0); ++i) {
    const auto* values = jitters[i].const_data_ptr<double>();
    const at::Tensor picture = file.read("picture");
    CropAndJitter{values[0], values[1], values[2], values[3], values[4]}.apply(picture);
    const at::Tensor expected = file.read("jittered")[i];
    EXPECT_TRUE(close(picture, expected, 1)) << i;
    EXPECT_LT(picture.ne(expected).sum().item<std::int64_t>(), picture.numel() / 100) << i;
  }
}

TEST(CropAndJitter, DrawsFillOpenVlasRanges) {
  std::vector<double> draws;
  for (int sample = 0; sample < 2000; ++sample) {
    Random random(0, "jitter", 0, sample);
    const auto [place, brightness, contrast, saturation, hue] = CropAndJitter::draw(random);
    draws.insert(draws.end(), {place, brightness, contrast, saturation, hue});
  }
  const at::Tensor table = at::tensor(draws).view({-1, 5});
  EXPECT_TRUE(close(table.amin(0), at::tensor({0.0, -0.2, 0.8, 0.8, -0.05}), 0.005));
  EXPECT_TRUE(close(table.amax(0), at::tensor({1.0, 0.2, 1.2, 1.2, 0.05}), 0.005));
}

TEST(CropAndJitter, AGreyPictureOfAnySizeOnlyChangesItsBrightness) {
  Random random(1, "sizes");
  for (int trial = 0; trial < 200; ++trial) {
    const std::int64_t level = random.below(256);
    const at::Tensor picture =
        at::full({1 + random.below(9), 1 + random.below(9), 3}, level, at::kByte);
    const CropAndJitter jitter = CropAndJitter::draw(random);
    jitter.apply(picture);
    const double expected =
        std::clamp(static_cast<double>(level) + (255 * jitter.brightness), 0.0, 255.0);
    EXPECT_TRUE(close(picture, at::full(picture.sizes(), expected, at::kDouble), 1)) << trial;
  }
}

}  // namespace
}  // namespace sinew::test
