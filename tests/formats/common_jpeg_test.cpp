#include "formats/common_jpeg.h"

#include <gtest/gtest.h>
#include <turbojpeg.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/random.h"
#include "formats/jpeg_pixels.h"

// libjpeg-turbo writes the files, and is the oracle.
namespace sinew::test {
namespace {

using Samples = std::vector<std::uint8_t>;
using Codec = std::unique_ptr<void, decltype(&tj3Destroy)>;

/// Slopes, with noise from none to black and white.
std::string random_jpeg(Random& random, const std::map<int, int>& settings = {}) {
  const int height = 1 + static_cast<int>(random.below(70));
  const int width = 16 + static_cast<int>(random.below(90));
  const std::int64_t noise = std::array{1, 8, 64, 256, 2}.at(random.below(5));
  Samples samples(std::size_t{3} * height * width);
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const std::int64_t slope = static_cast<std::int64_t>(i / 3 % width * (i % 3)) + (i / 99);
    samples[i] = noise == 2 ? 255 * random.below(2) : slope + random.below(noise);
  }
  const Codec codec(tj3Init(TJINIT_COMPRESS), tj3Destroy);
  tj3Set(codec.get(), TJPARAM_QUALITY, std::array{1, 30, 75, 95, 100}.at(random.below(5)));
  tj3Set(codec.get(), TJPARAM_OPTIMIZE, static_cast<int>(random.below(2)));
  tj3Set(codec.get(), TJPARAM_SUBSAMP, TJSAMP_420);
  for (const auto& [name, value] : settings) tj3Set(codec.get(), name, value);
  unsigned char* bytes = nullptr;
  std::size_t size = 0;
  EXPECT_EQ(tj3Compress8(codec.get(), samples.data(), width, 0, height, TJPF_RGB, &bytes, &size),
            0);
  const std::unique_ptr<void, decltype(&tj3Free)> owned(bytes, tj3Free);
  return {reinterpret_cast<const char*>(bytes), size};
}

std::optional<Samples> by_library(const std::string& file) {
  const Codec codec(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.data());
  if (tj3DecompressHeader(codec.get(), bytes, file.size()) != 0) return std::nullopt;
  Samples samples(std::size_t{3} * tj3Get(codec.get(), TJPARAM_JPEGHEIGHT) *
                  tj3Get(codec.get(), TJPARAM_JPEGWIDTH));
  if (tj3Decompress8(codec.get(), bytes, file.size(), samples.data(), 0, TJPF_RGB) != 0) {
    return std::nullopt;
  }
  return samples;
}

std::optional<Samples> by_sinew(const std::string& file) {
  Samples samples;
  const bool is_decoded = decode_common_jpeg(file, [&](std::int64_t height, std::int64_t width) {
    samples.resize(3 * height * width);
    return samples.data();
  });
  return is_decoded ? std::optional(samples) : std::nullopt;
}

struct CommonJpeg : ::testing::Test {
  void SetUp() override {
    if (!jpeg::has_pixel_kernels()) GTEST_SKIP() << "This processor has no AVX2.";
  }

  Random random{0, "pictures"};
};

TEST_F(CommonJpeg, GivesTheLibrarysPixels) {
  for (int trial = 0; trial < 400; ++trial) {
    const std::string file = random_jpeg(random);
    const std::optional<Samples> samples = by_sinew(file);
    ASSERT_TRUE(samples) << trial;
    ASSERT_TRUE(samples == by_library(file)) << trial;
  }
}

TEST_F(CommonJpeg, LeavesOtherKindsToTheLibrary) {
  for (const auto& setting : std::vector<std::pair<int, int>>{{TJPARAM_SUBSAMP, TJSAMP_444},
                                                              {TJPARAM_SUBSAMP, TJSAMP_422},
                                                              {TJPARAM_SUBSAMP, TJSAMP_GRAY},
                                                              {TJPARAM_COLORSPACE, TJCS_RGB},
                                                              {TJPARAM_PROGRESSIVE, 1},
                                                              {TJPARAM_ARITHMETIC, 1},
                                                              {TJPARAM_RESTARTBLOCKS, 1}}) {
    EXPECT_FALSE(by_sinew(random_jpeg(random, {setting}))) << setting.first;
  }
}

TEST_F(CommonJpeg, AcceptsNoDamageThatTheLibraryRefuses) {
  int accepted = 0;
  constexpr int kTrials = 2000;
  for (int trial = 0; trial < kTrials; trial += 10) {
    const std::string whole = random_jpeg(random);
    EXPECT_FALSE(by_sinew(whole.substr(0, random.below(std::ssize(whole)))));
    for (int i = 0; i < 10; ++i) {
      std::string file = whole;
      file[random.below(std::ssize(file))] = static_cast<char>(random.bits());
      if (!by_sinew(file)) continue;
      ++accepted;
      EXPECT_TRUE(by_library(file)) << trial + i;
    }
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, kTrials);
}

}  // namespace
}  // namespace sinew::test
