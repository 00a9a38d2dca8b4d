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
class RendererTest : public ::testing::Test {
 protected:
  RendererTest() { mj_forward(model_.get(), data_.get()); }

  MujocoModel model_ = compile_mjcf(R"(
    <mujoco>
      <visual><headlight ambient="1 1 1" diffuse="0 0 0" specular="0 0 0"/></visual>
      <worldbody>
        <camera pos="0 0 1" fovy="60"/>
        <geom type="plane" size="2 2 1" rgba="0 1 0 1"/>
        <geom type="box" pos="-1 1 0" size="1 1 0.01" rgba="1 0 0 1"/>
      </worldbody>
    </mujoco>)");
  MujocoData data_{mj_makeData(model_.get())};
};

TEST_F(RendererTest, DrawsUprightRgbOfTheSizeAskedFor) {
  const Renderer renderer(*model_, {.height = 10, .width = 14, .samples = 2});
  at::Tensor expected = at::zeros({10, 14, 3}, at::kByte);
  expected.select(2, 1).fill_(255);
  expected.narrow(0, 0, 5).narrow(1, 0, 7).copy_(at::tensor({255, 0, 0}));
  EXPECT_TRUE(renderer.draw(*data_, 0).equal(expected));
  EXPECT_TRUE(test::contains(renderer.driver(), {"OpenGL"}));
}

TEST_F(RendererTest, ThreadsDrawTheSamePicture) {
  const Renderer renderer(*model_, {.height = 16, .width = 16});
  const at::Tensor first = renderer.draw(*data_, 0);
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

TEST_F(RendererTest, MujocoErrorsAreThrown) {
  EXPECT_TRUE(test::fails_with([] { compile_mjcf("<mujoco><wrong/></mujoco>"); }, {"wrong"}));
  EXPECT_TRUE(
      test::fails_with([&] { mujoco_id(*model_, mjOBJ_CAMERA, "top"); }, {"camera", "top"}));
  const Renderer renderer(*model_, {.height = 8, .width = 8});
  EXPECT_TRUE(test::fails_with([&] { static_cast<void>(renderer.draw(*data_, 5)); }, {"MuJoCo"}));
}

}  // namespace
}  // namespace sinew
