#include "train/speedup_verdict.h"

#include <ATen/ATen.h>

#include <cmath>

#include "base/random.h"
#include "support/support.h"

namespace sinew::test {
namespace {

at::Tensor drawn_values(std::uint64_t seed, std::int64_t count) {
  at::Tensor values = at::empty(count);
  Random(seed, "sketch").fill_normal({values.mutable_data_ptr<float>(), values.nbytes() / 4});
  return values;
}

Sketch sketch_of(const at::Tensor& values) {
  Sketch sketch;
  sketch.add("x", 0, values);
  return sketch;
}

TEST(Sketch, KeepsTheNormOfAnyDifference) {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    const at::Tensor values = drawn_values(seed, 20'480 + (seed * 256));
    at::Tensor in_one_place = at::zeros_like(values);
    in_one_place[1234 + seed] = 1e-2;
    for (const at::Tensor& change : {drawn_values(seed + 100, values.numel()) * 1e-4,
                                     at::full_like(values, 1e-3), in_one_place}) {
      const SketchDifference found = sketch_of(values).difference_to(sketch_of(values + change));
      EXPECT_NEAR(found.distance / change.norm().item<double>(), 1, 0.15);
      EXPECT_NEAR(found.norm / values.norm().item<double>(), 1, 0.15);
    }
  }
}

TEST(Sketch, SeesOneBitAndOneSwapButNotHowItWasCut) {
  const at::Tensor values = drawn_values(0, 3000);
  const Sketch whole = sketch_of(values);
  Sketch pieces;
  pieces.add("x", 701, values.slice(0, 701));
  pieces.add("x", 0, values.slice(0, 0, 701));
  pieces.add("zeros", 0, at::tensor({0.0F, -0.0F}));
  pieces.add("no gradient", 0, {});
  EXPECT_TRUE(whole.difference_to(pieces).is_identical);
  EXPECT_EQ(whole.difference_to(pieces).distance, 0);

  const at::Tensor nudged = values.clone();
  nudged[5] = std::nextafter(values[5].item<float>(), 9.0F);
  EXPECT_FALSE(whole.difference_to(sketch_of(nudged)).is_identical);
  EXPECT_FALSE(whole.difference_to(sketch_of(values.roll(256))).is_identical);
  EXPECT_EQ(whole.difference_to(Sketch()).relative(), 1);
  EXPECT_FALSE(Sketch().difference_to(whole).is_identical);
}

/// What is multiplied into a trial's loss, its large and small gradient, and its update.
struct Factors {
  double loss = 1;
  double large = 1;
  double small = 1;
  double update = 1;
};

TrialChange change_by(const Factors& factors) {
  const auto trial = [](const Factors& by) {
    Trial made{.loss = 2 * by.loss};
    made.gradients.add("large", 0, drawn_values(1, 200) * by.large);
    made.gradients.add("small", 0, drawn_values(2, 200) * 0.02 * by.small);
    made.weights_before = sketch_of(drawn_values(3, 200));
    made.weights_after = sketch_of(drawn_values(3, 200) + 1e-2 * by.update);
    return made;
  };
  return TrialChange::between(trial({}), trial(factors));
}

TEST(SpeedupVerdict, EachClassAllowsWhatItPromises) {
  const Allowance exact{.fidelity = Fidelity::kBitExact, .tolerance = 1e-3};
  const Allowance rounding{.tolerance = 1e-3};
  const Allowance of_optimizer{.tolerance = 1e-3, .covers_weights = true};
  const auto excess = [](const Factors& factors, const Allowance& allowance) {
    return find_excess(change_by(factors), allowance, {});
  };
  EXPECT_EQ(excess({}, exact), "");
  EXPECT_NE(excess({.small = 1 + 2e-7}, exact), "");
  EXPECT_NE(excess({.update = 1.001}, exact), "");
  EXPECT_EQ(excess({.loss = 1 + 1e-6, .large = 1 + 1e-4, .update = 2}, rounding), "");
  EXPECT_TRUE(contains(excess({.loss = 1.001}, rounding), {"the loss"}));
  EXPECT_TRUE(contains(excess({.large = 1.01}, rounding), {"the gradient changes by 1.0e-02"}));
  EXPECT_TRUE(contains(excess({.small = 1.02}, rounding), {"the gradient of small"}));
  EXPECT_NE(excess({.large = NAN}, rounding), "");
  EXPECT_TRUE(contains(excess({.update = 1.01}, of_optimizer), {"the update"}));
  EXPECT_EQ(excess({.large = 2}, {.fidelity = Fidelity::kApproximate}), "");

  const TrialChange of_a_card = change_by({.large = 1 + 1e-5});
  EXPECT_EQ(find_excess(change_by({.large = 1 + 2e-5}), exact, of_a_card), "");
  EXPECT_NE(find_excess(change_by({.large = 1 + 2e-4}), exact, of_a_card), "");
}

TEST(SpeedupVerdict, AGainIsClearOnlyIfNoStepsOverlap) {
  const TimeChange clear = TimeChange::between({3, 1, 2}, {4, 9, 5, 6});
  EXPECT_EQ(clear.on_s, 2);
  EXPECT_EQ(clear.off_s, 5.5);
  EXPECT_TRUE(clear.is_clear);
  EXPECT_TRUE(clear.exceeds({.on_s = 2, .off_s = 1}));
  EXPECT_FALSE(clear.exceeds({.on_s = 3, .off_s = 1}));
  EXPECT_TRUE(TimeChange::between({7, 8, 9}, {1, 2, 3}).is_clear);
  EXPECT_FALSE(TimeChange::between({1, 2, 4.5}, {4, 5, 6}).is_clear);
  EXPECT_FALSE(TimeChange::between({1, 2}, {4, 5, 6}).is_clear);
}

}  // namespace
}  // namespace sinew::test
