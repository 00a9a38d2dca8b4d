#include "formats/image.h"

#include <ATen/ATen.h>

#include "base/random.h"
#include "formats/safetensors.h"
#include "support/support.h"

namespace sinew::test {
namespace {

TEST(Image, DecodesAsPillowDoes) {
  const SafetensorsFile pictures(fixture("data/pictures.safetensors"));
  for (const std::string name :
       {"rgb.png", "rgba.png", "grey.png", "palette.png", "rgb.jpeg", "grey.jpeg"}) {
    const std::string_view bytes = pictures.entries().at("file/" + name).bytes;
    EXPECT_TRUE(close(decode_image(bytes, name), pictures.read("pixels/" + name), 0)) << name;
    for (const std::size_t size : {std::size_t{9}, bytes.size() / 2, bytes.size() - 25}) {
      EXPECT_TRUE(
          fails_with([&] { decode_image(bytes.substr(0, size), name); }, {name, "damaged"}));
    }
  }
  EXPECT_TRUE(fails_with([] { decode_image("GIF89a", "x"); }, {"neither a PNG nor a JPEG"}));
}

TEST(Image, PngIsLossless) {
  Random random(0, "png");
  for (int trial = 0; trial < 10; ++trial) {
    const at::Tensor picture =
        at::randint(256, {3, 1 + random.below(70), 1 + random.below(70)}, at::kByte)
            .permute({1, 2, 0});
    EXPECT_TRUE(decode_image(encode_png(picture), "picture").equal(picture));
  }
  EXPECT_TRUE(fails_with([] { encode_png(at::zeros({4, 4, 3})); }, {"uint8"}));
}

}  // namespace
}  // namespace sinew::test
