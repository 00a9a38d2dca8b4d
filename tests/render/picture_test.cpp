#include "render/picture.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <vector>

#include "support/support.h"

namespace sinew {
namespace {

TEST(Picture, ShrinkingAveragesBlocks) {
  at::manual_seed(1);
  for (const int samples : {1, 2, 3}) {
    const at::Tensor drawn = at::randint(256, {5L * samples, 7L * samples, 3}, at::kByte);
    const at::Tensor means = drawn.view({5, samples, 7, samples, 3}).to(at::kFloat);
    const at::Tensor picture = shrink_picture(drawn, samples);
    EXPECT_TRUE(test::close(picture.to(at::kFloat), means.mean({1, 3}), 0.5)) << samples;
  }
}

TEST(Picture, InsetsKeepTheirPixelsAndTheirShape) {
  at::manual_seed(2);
  const at::Tensor view = at::randint(256, {16, 15, 3}, at::kByte);
  const std::vector<at::Tensor> insets{at::randint(256, {4, 4, 3}, at::kByte),
                                       at::full({8, 16, 3}, 200, at::kByte)};
  const at::Tensor frame = with_insets(view, insets);

  at::Tensor expected = at::zeros({16, 24, 3}, at::kByte);
  expected.narrow(1, 0, 15).copy_(view);
  const at::Tensor column = expected.narrow(1, 15, 8);
  column.narrow(0, 0, 8).copy_(insets[0].repeat_interleave(2, 0).repeat_interleave(2, 1));
  column.narrow(0, 10, 4).fill_(200);
  EXPECT_TRUE(frame.equal(expected));
  EXPECT_EQ(with_insets(view, {}).size(1), 16);
}

}  // namespace
}  // namespace sinew
