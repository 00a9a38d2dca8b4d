#include "render/renderer.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <future>
#include <vector>

#include "render/mujoco.h"
#include "support/support.h"

namespace sinew {
namespace {

/// A red slab that fills the upper left quarter of the camera, on a green floor.
class RendererTest : public ::testing::TestWithParam<RendererKind> {
 protected:
  RendererTest() { mj_forward(model_.get(), data_.get()); }

  MujocoModel model_ = compile_mjcf(R"(
    <mujoco>
      <visual><headlight ambient="1 1 1" diffuse="0 0 0" specular="0 0 0"/></visual>
      <worldbody>
        <camera pos="0 0 1" fovy="60"/>
        <geom type="plane" size="2 2 1" rgba="0 1 0 1"/>
        <geom type="box" pos="-1 1 0" size="1 1 0.01" rgba="1 0 0 1" group="1"/>
        <site pos="0 0 0.5" type="box" size="1 1 0.01" rgba="0 0 1 0"/>
      </worldbody>
    </mujoco>)");
  MujocoData data_{mj_makeData(model_.get())};
};

TEST_P(RendererTest, DrawsUprightRgbOfTheSizeAskedFor) {
  const Renderer renderer(*model_, {.height = 10, .width = 14, .samples = 2, .kind = GetParam()});
  at::Tensor expected = at::zeros({10, 14, 3}, at::kByte);
  expected.select(2, 1).fill_(255);
  expected.narrow(0, 0, 5).narrow(1, 0, 7).copy_(at::tensor({255, 0, 0}));
  EXPECT_TRUE(renderer.draw(*data_, 0).equal(expected));
  EXPECT_TRUE(
      test::contains(renderer.driver(), {GetParam() == RendererKind::kCpu ? "cpu" : "OpenGL"}));

  const Renderer mirrored(*model_, {.height = 10, .width = 14, .mirror = true, .kind = GetParam()});
  EXPECT_TRUE(mirrored.draw(*data_, 0).equal(expected.flip(1)));
}

TEST_P(RendererTest, DrawsOnlyTheChosenGroups) {
  model_->site_rgba[3] = 1;
  const auto corner = [&](RenderSettings settings) {
    settings.height = settings.width = 4;
    settings.kind = GetParam();
    return Renderer(*model_, settings).draw(*data_, 0)[0][0].argmax().item<int>();
  };
  EXPECT_EQ(corner({}), 2);
  EXPECT_EQ(corner({.site_groups = {}}), 0);
  EXPECT_EQ(corner({.geom_groups = {true}, .site_groups = {}}), 1);
}

TEST_P(RendererTest, ASnapshotKeepsItsPosesAndColours) {
  const Renderer renderer(*model_, {.height = 8, .width = 8, .kind = GetParam()});
  const at::Tensor before = renderer.draw(*data_, 0);
  Snapshot earlier;
  earlier.take(*model_, *data_);

  // A shallow copy with a colour of its own.
  mjModel variant = *model_;
  std::array<float, 4> blue{0, 0, 1, 1};
  variant.site_rgba = blue.data();
  Snapshot covered;
  covered.take(variant, *data_);
  data_->geom_xpos[3] = 1;

  EXPECT_TRUE(renderer.draw(*data_, 0).equal(before.flip(1)));
  EXPECT_EQ(renderer.draw(covered, 0).select(2, 2).min().item<int>(), 255);
  EXPECT_TRUE(renderer.draw(earlier, 0).equal(before));
  EXPECT_TRUE(
      test::fails_with([&] { static_cast<void>(renderer.draw(Snapshot(), 0)); }, {"snapshot"}));
}

TEST_P(RendererTest, ThreadsDrawTheSamePicture) {
  model_ = compile_mjcf(R"(
    <mujoco>
      <asset>
        <texture name="tiles" type="2d" builtin="checker" width="32" height="32" rgb2="1 0 0"/>
        <material name="tiles" texture="tiles"/>
      </asset>
      <worldbody>
        <camera pos="0 0 1"/>
        <geom type="plane" size="1 1 1" material="tiles"/>
      </worldbody>
    </mujoco>)");
  data_.reset(mj_makeData(model_.get()));
  mj_forward(model_.get(), data_.get());
  const RenderSettings settings{.height = 16, .width = 16, .kind = GetParam()};
  const at::Tensor first = Renderer(*model_, settings).draw(*data_, 0);
  const Renderer renderer(*model_, settings);
  std::vector<std::future<bool>> threads(3);
  for (std::future<bool>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      const MujocoData data(mj_copyData(nullptr, model_.get(), data_.get()));
      bool same = true;
      for (int i = 0; i < 100; ++i) same = same && renderer.draw(*data, 0).equal(first);
      return same;
    });
  }
  for (std::future<bool>& thread : threads) EXPECT_TRUE(thread.get());
}

TEST_P(RendererTest, MujocoErrorsAreThrown) {
  EXPECT_TRUE(test::fails_with([] { compile_mjcf("<mujoco><wrong/></mujoco>"); }, {"wrong"}));
  EXPECT_TRUE(
      test::fails_with([&] { mujoco_id(*model_, mjOBJ_CAMERA, "top"); }, {"camera", "top"}));
  const Renderer renderer(*model_, {.height = 8, .width = 8, .kind = GetParam()});
  EXPECT_TRUE(test::fails_with([&] { static_cast<void>(renderer.draw(*data_, 5)); }, {"MuJoCo"}));
}

INSTANTIATE_TEST_SUITE_P(Kinds, RendererTest,
                         ::testing::Values(RendererKind::kOpenGl, RendererKind::kCpu),
                         [](const auto& info) {
                           return info.param == RendererKind::kCpu ? "cpu" : "opengl";
                         });

TEST(RendererChoice, AutoIsTheCpuUnlessACardDraws) {
  EXPECT_EQ(choose_renderer({.name = "cpu"}), RendererKind::kCpu);
  EXPECT_EQ(choose_renderer({.name = "opengl"}), RendererKind::kOpenGl);
  const bool is_software =
      renderer_name(RendererKind::kOpenGl).find("llvmpipe") != std::string::npos;
  EXPECT_EQ(choose_renderer({}), is_software ? RendererKind::kCpu : RendererKind::kOpenGl);
}

}  // namespace
}  // namespace sinew
