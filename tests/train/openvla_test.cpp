// OpenVLA's and OFT's training against PyTorch's AdamW and PEFT, on timm and transformers.

#include <ATen/ATen.h>

#include "policies/adapter.h"
#include "support/tiny_openvla.h"
#include "train/learner.h"

namespace sinew::test {
namespace {

/// The parameters are the variant, the method, and whether the speed-ups are on.
class OpenVlaTraining
    : public ::testing::TestWithParam<std::tuple<std::string, std::string, bool>> {
 protected:
  OpenVlaTraining() {
    PolicyOptions options{.path = checkpoint_.path()};
    if (has_lora_) {
      options.peft.method_type = "LORA";
      options.settings = {{"image_aug", false}};
    } else {
      options.settings = {{"optimizer_lr", 1e-3}};
    }
    policy_ = plan_policy(options, {})->build(PolicyUse::kTraining, 0);
    std::map<std::string, const Parameter*> by_name;
    if (has_lora_) {
      for (const auto& [key, tensor] : policy_->weight_file().tensors) {
        by_name[key] = tensor.parameter;
        if (key.find(".lora_") == std::string::npos) continue;
        tensor.parameter->value.detach().copy_(0.3 * formula_weight(key, tensor.shape));
      }
    } else {
      for (const Parameter& each : policy_->parameters().all()) by_name[each.name] = &each;
    }
    for (const auto& [name, parameter] : by_name) tensors_.push_back(parameter);
  }

  static at::Tensor expected(std::string_view what) {
    return openvla_results()
        .read(fmt::format("{}/{}/{}", std::get<0>(GetParam()), std::get<1>(GetParam()), what))
        .to(at::kDouble);
  }

  void expect_the_same_gradients() const {
    loss(*policy_, inputs_).backward();
    const at::Tensor digests = expected("gradients");
    for (std::int64_t i = 0; i < std::ssize(tensors_); ++i) {
      const Parameter& parameter = *tensors_[i];
      ASSERT_EQ(parameter.trainable, !digests[i][0].isnan().item<bool>()) << parameter.name;
      if (!parameter.trainable) continue;
      const at::Tensor gradient = std::exchange(parameter.value.mutable_grad(), {});
      EXPECT_TRUE(has_digest(gradient, digests[i], 1e-4)) << parameter.name;
    }
  }

  void expect_the_same_steps() const {
    std::vector<at::Tensor> before;
    before.reserve(tensors_.size());
    for (const Parameter* each : tensors_) before.push_back(each->value.detach().clone());
    const at::Tensor rows = expected("figures");
    Learner learner(*policy_, Recipe::from_preset(policy_->training_preset()), rows.size(0), 0);
    for (const at::Tensor& row : rows.unbind()) {
      const QueuedStep step = learner.queue_step({&inputs_, 1});
      std::vector<double> figures{step.figures().loss, step.figures().grad_norm};
      for (const auto& [name, value] : step.policy_figures()) figures.push_back(value);
      EXPECT_TRUE(close(at::tensor(figures), row, 0, 1e-4));
    }
    const at::Tensor changes = expected("changes");
    for (std::int64_t i = 0; i < std::ssize(tensors_); ++i) {
      // A bias on the keys shifts all scores alike, so its gradient is rounding alone.
      if (tensors_[i]->name.ends_with("qkv.bias")) continue;
      EXPECT_TRUE(has_digest(tensors_[i]->value.detach() - before[i], changes[i], 5e-3))
          << tensors_[i]->name;
    }
  }

  [[nodiscard]] ::testing::AssertionResult acts_as_trained(const fs::path& folder) const {
    const auto policy = plan_policy({.path = folder}, {})->build(PolicyUse::kInference, 0);
    return close(predict(*policy, inputs_).to(at::kDouble), expected("action"), 1e-4);
  }

  bool is_oft_ = std::get<0>(GetParam()) == "oft";
  bool has_lora_ = std::get<1>(GetParam()) == "lora";
  ScopedSpeedups speedups_{{.all = std::get<2>(GetParam())}};
  CapturedLog log_;
  TinyOpenVla checkpoint_{is_oft_};
  Batch inputs_ = openvla_inputs(is_oft_);
  std::unique_ptr<Policy> policy_;
  /// In the order of their names in the file that holds them.
  std::vector<const Parameter*> tensors_;
};

TEST_P(OpenVlaTraining, TakesTheOraclesStepsAndComesBackFromItsFiles) {
  ASSERT_EQ(std::ssize(tensors_), expected("gradients").size(0));
  ASSERT_NO_FATAL_FAILURE(expect_the_same_gradients());
  expect_the_same_steps();

  const TemporaryFolder saved;
  policy_->save(saved.path(), saved.path());
  EXPECT_EQ(Adapter::is_used_in(saved.path()), has_lora_);
  EXPECT_TRUE(acts_as_trained(saved.path()));
  const TemporaryFolder merged;
  plan_policy({.path = saved.path()}, {})->write_merged(merged.path(), merged.path());
  EXPECT_FALSE(Adapter::is_used_in(merged.path()));
  EXPECT_TRUE(acts_as_trained(merged.path()));
  EXPECT_EQ(log_.warnings, std::vector<std::string>());
}

INSTANTIATE_TEST_SUITE_P(Cases, OpenVlaTraining,
                         ::testing::Combine(::testing::Values("tokens", "oft"),
                                            ::testing::Values("full", "lora"), ::testing::Bool()));

}  // namespace
}  // namespace sinew::test
