#include <ATen/ATen.h>

#include <sstream>

#include "policies/openvla/pictures.h"
#include "support/tiny_openvla.h"

namespace sinew::test {
namespace {

// See tools/fixtures/make_pillow_pictures.py.
TEST(OpenVlaPictures, AreStretchedExactlyAsByPillow) {
  const NamedTensors squares = SafetensorsFile(fixture("pictures/pillow.safetensors")).read_all();
  ASSERT_EQ(squares.size(), 12);
  for (const auto& [name, square] : squares) {
    std::string kind;
    std::int64_t height = 0;
    std::int64_t width = 0;
    std::istringstream(name) >> kind >> height >> width;
    const at::Tensor values = formula_values("picture", {height, width, 3});
    const at::Tensor picture =
        (kind == "noise" ? (values + 1) * 128 : (values > 0) * 255).to(at::kByte);
    const at::Tensor pair = at::stack({picture.flip(2), picture});
    EXPECT_TRUE(close(openvla::stretch_to_square(pair, square.size(0))[1], square, 0)) << name;
    EXPECT_TRUE(close(openvla::stretch_to_square(pair / 255, square.size(0))[1], square, 0))
        << name;
  }
}

TEST(OpenVlaPictures, CentresAreCroppedAsByTensorFlow) {
  const SafetensorsFile file(fixture("pictures/tensorflow.safetensors"));
  const at::Tensor crop = openvla::crop_centres(file.read("picture").unsqueeze(0))[0];
  EXPECT_TRUE(close(crop, file.read("jittered")[0], 1));
  EXPECT_LT(crop.ne(file.read("jittered")[0]).sum().item<std::int64_t>(), crop.numel() / 100);
}

TEST(OpenVlaPictures, OnlyPredictionsAreCroppedAndOnlyOnRequest) {
  const TinyOpenVla checkpoint(/*is_oft=*/true);
  const auto build = [&](const Json& settings) {
    return plan_policy({.path = checkpoint.path(), .settings = settings}, {})
        ->build(PolicyUse::kInference, 0);
  };
  const auto plain = build(Json::object());
  const auto cropping = build({{"center_crop", true}});
  const Batch whole = openvla_inputs(/*is_oft=*/true);
  Batch cropped = whole;
  for (auto& [name, tensor] : cropped.tensors) {
    if (tensor.dim() == 4) tensor = openvla::crop_centres(tensor);
  }
  EXPECT_TRUE(predict(*cropping, whole).equal(predict(*plain, cropped)));
  EXPECT_FALSE(predict(*cropping, whole).equal(predict(*plain, whole)));
  EXPECT_TRUE(cropping->loss(whole, {}).equal(plain->loss(whole, {})));
}

}  // namespace
}  // namespace sinew::test
