#include <ATen/ATen.h>

#include <cmath>
#include <limits>
#include <vector>

#include "base/random.h"
#include "envs/hover/painter.h"
#include "envs/hover/scenery.h"
#include "support/support.h"

namespace sinew::hover {
namespace {

class HoverPainter : public ::testing::Test {
 protected:
  static constexpr int kHeight = 120;
  static constexpr int kWidth = 160;
  static constexpr Place kOutOfSight{100, 0, 1};

  /// [N, 2]: the rows and columns in which the picture of `view` differs from the bare scenery.
  [[nodiscard]] at::Tensor marks_of(const View& view) const {
    const at::Tensor bare = painter_.paint({.position = kOutOfSight});
    return painter_.paint(view).ne(bare).any(2).nonzero();
  }

  [[nodiscard]] at::Tensor pixel_at(const View& view, const Place& place) const {
    const Spot spot = Camera(kHeight, kWidth).see(place).value().spot;
    return painter_.paint(view)[static_cast<int>(spot.y)][static_cast<int>(spot.x)].to(at::kInt);
  }

  Painter painter_{kHeight, kWidth};
};

TEST_F(HoverPainter, EveryTargetOfTheTaskIsSeenWhereTheCameraPutsIt) {
  for (const float x : {-1.0F, 1.0F}) {
    for (const float y : {-1.0F, 1.0F}) {
      const View view{.position = kOutOfSight, .target = Place{x, y, 1}};
      const at::Tensor ball = pixel_at(view, {x, y, 1});
      EXPECT_GT((ball[0] - ball[2]).item<int>(), 80) << "orange";
      const at::Tensor mark = pixel_at(view, {x, y, 0});
      EXPECT_GT((mark[0] - mark[2]).item<int>(), 20) << "on the ground below";
    }
  }
}

TEST_F(HoverPainter, TheNearerOfDroneAndTargetHidesTheOther) {
  const Place middle{0, 0, 1};
  const Place way = Camera(kHeight, kWidth).ray(Camera(kHeight, kWidth).see(middle).value().spot);
  const Place behind{way[0] / 2, way[1] / 2, 1 + (way[2] / 2)};
  EXPECT_LT(pixel_at({.position = middle, .target = behind}, middle)[0].item<int>(), 150);
  EXPECT_GT(pixel_at({.position = behind, .target = middle}, middle)[0].item<int>(), 200);
}

TEST_F(HoverPainter, ARolledDroneStandsTaller) {
  const auto top = [&](const std::array<float, 4>& quaternion) {
    return marks_of({.position = {0, 0, 1}, .quaternion = quaternion})[0][0].item<int>();
  };
  EXPECT_LT(top({0.7071F, 0.7071F, 0, 0}), top({1, 0, 0, 0}) - 2);
}

TEST_F(HoverPainter, ATrailFadesAndOnlyItsEndCounts) {
  std::vector<Place> trail(2 * View::kTrailLength);
  for (std::size_t i = 0; i < trail.size(); ++i) {
    trail[i] = {0, -2 + (static_cast<float>(i) / 200), 1};
  }
  const View view{.position = kOutOfSight, .trail = trail};
  const View end{.position = kOutOfSight, .trail = view.trail.last(View::kTrailLength)};
  EXPECT_TRUE(painter_.paint(view).equal(painter_.paint(end)));
  const auto ink_in = [&](std::int64_t first_column) {
    const at::Tensor bare = painter_.paint({.position = kOutOfSight}).to(at::kInt);
    return (painter_.paint(view) - bare).abs().narrow(1, first_column, 10).sum().item<int>();
  };
  EXPECT_GT(ink_in(68), 0);
  EXPECT_GT(ink_in(95), 2 * ink_in(68));
}

TEST_F(HoverPainter, WhatIsNotFiniteIsLeftOut) {
  for (const float bad : {std::nanf(""), std::numeric_limits<float>::infinity()}) {
    const std::vector<Place> trail{{0, 0, 1}, {0, bad, 1}, {1, 0, 1}};
    EXPECT_EQ(
        marks_of({.position = {bad, 0, 1}, .target = Place{0, bad, bad}, .trail = trail}).size(0),
        0);
  }
}

TEST_F(HoverPainter, AnyViewLeavesTheSceneryAsItWas) {
  const at::Tensor before = painter_.paint({.position = kOutOfSight}).clone();
  const Painter tiny(1, 3);
  Random random(5, "views");
  const auto draw = [&] { return static_cast<float>(2 * random.normal()); };
  for (int trial = 0; trial < 200; ++trial) {
    const std::vector<Place> trail{{draw(), draw(), draw()}, {draw(), draw(), draw()}};
    const float half_turn = draw();
    const View view{.position = trail.back(),
                    .quaternion = {std::cos(half_turn), 0, std::sin(half_turn), 0},
                    .target = Place{draw(), draw(), draw()},
                    .trail = trail};
    ASSERT_TRUE(painter_.paint(view).equal(painter_.paint(view)));
    ASSERT_EQ(tiny.paint(view).sizes(), (at::IntArrayRef{1, 3, 3}));
  }
  EXPECT_TRUE(painter_.paint({.position = kOutOfSight}).equal(before));
}

}  // namespace
}  // namespace sinew::hover
