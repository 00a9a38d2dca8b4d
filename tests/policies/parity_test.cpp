// pi0.5 against LeRobot 0.6.1. The inputs have a letterboxed camera, two masked ones, a state below
// -1, a prompt that is cut, and text that needs stripping and byte fallback.

#include <ATen/ATen.h>

#include "layers/parameters.h"
#include "support/tiny_pi05.h"

namespace sinew::test {
namespace {

class Pi05Parity : public ::testing::TestWithParam<SpeedupOptions> {
 protected:
  ScopedSpeedups speedups_{GetParam()};
  CapturedLog log_;
  TinyCheckpoint checkpoint_;
};

TEST_P(Pi05Parity, ActionsEqualLeRobots) {
  for (const PolicyUse use : {PolicyUse::kInference, PolicyUse::kTraining}) {
    const auto policy = checkpoint_.load(use);
    // The second call uses the tables that the first made.
    for (int call = 0; call < 2; ++call) {
      EXPECT_TRUE(
          close(predict(*policy, reference_inputs()), reference_results().read("action"), 2e-5));
    }
  }
}

TEST_P(Pi05Parity, LossAndGradientsEqualLeRobots) {
  const auto policy = checkpoint_.load(PolicyUse::kTraining);
  const at::Tensor value = loss(*policy, reference_inputs());
  EXPECT_TRUE(close(value, reference_results().read("loss_norm_lr")[0][0], 1e-5));
  value.backward();
  for (const Parameter& parameter : policy->parameters().all()) {
    const std::string name = "gradient/" + parameter.name;
    ASSERT_EQ(parameter.trainable, reference_results().entries().contains(name)) << name;
    if (!parameter.trainable) continue;
    const at::Tensor expected = reference_results().read(name);
    const at::Tensor& gradient = parameter.value.grad();
    EXPECT_TRUE(close(gradient.defined() ? gradient : at::zeros_like(expected), expected,
                      1e-7 + (2e-5 * expected.abs().max().item<double>())))
        << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Catalogue, Pi05Parity, ::testing::ValuesIn(catalogue_choices()));

TEST(Pi05, RelativeActionsAndOtherNormalisationsEqualLeRobots) {
  const CapturedLog log;
  const TinyCheckpoint checkpoint;
  fs::copy(fixture("pi05/relative_processors"), checkpoint.path(),
           fs::copy_options::overwrite_existing | fs::copy_options::recursive);
  const auto policy = checkpoint.load(PolicyUse::kInference);
  EXPECT_TRUE(close(predict(*policy, reference_inputs()),
                    reference_results().read("relative/action"), 2e-5));
  EXPECT_TRUE(
      close(loss(*policy, reference_inputs()), reference_results().read("relative/loss"), 1e-5));
}

TEST(Pi05, ParametersStandInPyTorchsOrder) {
  const auto policy = TinyCheckpoint().load(PolicyUse::kTraining);
  std::vector<std::string> names;
  for (const Parameter& parameter : policy->parameters().all()) names.push_back(parameter.name);
  EXPECT_EQ(names,
            json_as<std::vector<std::string>>(reference_results().metadata().at("order"), "order"));
}

TEST(Pi05, ASamplesActionsDoNotDependOnItsBatch) {
  const CapturedLog log;
  const auto policy = TinyCheckpoint().load(PolicyUse::kInference);
  Batch inputs = reference_inputs();
  inputs.tensors.erase("noise");
  const at::Tensor together = predict(*policy, inputs);
  for (std::int64_t i = 0; i < inputs.size(); ++i) {
    std::vector<Random> stream = sample_streams(0, "test", i, 1);
    EXPECT_TRUE(close(policy->predict(inputs.slice(i, i + 1), stream)[0], together[i], 2e-5));
  }
}

TEST(Pi05, SeveralDrawsGiveTheMeanOfTheirLosses) {
  const CapturedLog log;
  const TinyCheckpoint checkpoint;
  Batch inputs = reference_inputs();
  inputs.tensors.erase("noise");
  inputs.tensors.erase("time");
  const at::Tensor shared =
      loss(*checkpoint.load(PolicyUse::kTraining, {{"noise_draws", 2}}), inputs);

  // Each stream gives both of its noises, then both of its times.
  const at::Tensor noise = at::empty({inputs.size(), 2, 6, 9});
  const at::Tensor time = at::empty({inputs.size(), 2});
  std::vector<Random> streams = sample_streams(0, "test", 0, inputs.size());
  for (std::int64_t i = 0; i < inputs.size(); ++i) {
    streams[i].fill_normal(
        {noise[i].data_ptr<float>(), static_cast<std::size_t>(noise[i].numel())});
    for (int draw = 0; draw < 2; ++draw) time[i][draw] = 0.001 + (0.999 * streams[i].beta(1.5, 1));
  }
  const auto single = checkpoint.load(PolicyUse::kTraining);
  at::Tensor mean = at::zeros({});
  for (int draw = 0; draw < 2; ++draw) {
    inputs.tensors["noise"] = noise.select(1, draw);
    inputs.tensors["time"] = time.select(1, draw);
    mean = mean + (loss(*single, inputs) / 2);
  }
  EXPECT_TRUE(close(shared, mean, 1e-5));
}

}  // namespace
}  // namespace sinew::test
