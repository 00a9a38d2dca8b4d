#include <ATen/ATen.h>

#include "support/formula.h"
#include "support/tiny_smolvla.h"
#include "train/learner.h"

namespace sinew::test {
namespace {

class SmolVlaTraining : public ::testing::TestWithParam<std::tuple<const char*, bool>> {};

TEST_P(SmolVlaTraining, FiveStepsEqualLeRobots) {
  constexpr std::int64_t kStepCount = 5;
  const std::string variant = std::get<0>(GetParam());
  const ScopedSpeedups speedups({.all = std::get<1>(GetParam())});
  const CapturedLog log;
  const auto policy = TinySmolVla().load(PolicyUse::kTraining, smolvla_variant(variant));
  std::vector<at::Tensor> before;
  for (const Parameter& parameter : policy->parameters().all()) {
    before.push_back(parameter.value.detach().clone());
  }

  Learner learner(*policy, Recipe::from_preset(policy->training_preset()), kStepCount, 0);
  const at::Tensor figures = smolvla_results().read(variant + "/loss_norm_lr");
  for (std::int64_t step = 0; step < kStepCount; ++step) {
    const StepFigures got = learner.step(std::array{smolvla_inputs()});
    EXPECT_TRUE(close(at::tensor({got.loss, got.grad_norm, got.lr}), figures[step], 0, 5e-5))
        << step;
  }
  const at::Tensor changes = smolvla_results().read(variant + "/changes");
  std::int64_t position = -1;
  for (const Parameter& parameter : policy->parameters().all()) {
    ++position;
    // A bias on the keys shifts all scores alike, so its gradient is rounding alone.
    if (parameter.name.ends_with("k_proj.bias")) continue;
    EXPECT_TRUE(has_digest(parameter.value - before[position], changes[position], 5e-3))
        << parameter.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Variants, SmolVlaTraining,
                         ::testing::Combine(::testing::Values("default", "all_trained",
                                                              "other_inputs"),
                                            ::testing::Bool()));

}  // namespace
}  // namespace sinew::test
