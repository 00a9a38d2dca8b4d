// LoRA against LeRobot 0.6.1 with PEFT 0.22, and an adapter's way through files.

#include <ATen/ATen.h>

#include <algorithm>

#include "kernels/work.h"
#include "policies/adapter.h"
#include "policies/feature_cache.h"
#include "support/tiny_act.h"
#include "support/tiny_smolvla.h"
#include "train/learner.h"

namespace sinew::test {
namespace {

const SafetensorsFile& peft_results() {
  static const SafetensorsFile file(fixture("lora/expected.safetensors"));
  return file;
}

PeftOptions peft_from(const Json& flags) {
  PeftOptions peft;
  Options options;
  peft.describe(options);
  options.apply(flags, "");
  return peft;
}

std::unique_ptr<Policy> adapt(const fs::path& base, const Json& flags, std::uint64_t seed = 0,
                              Precision precision = Precision::kFp32) {
  const auto plan = plan_policy({.path = base, .peft = peft_from(flags)}, {});
  plan->parameters().place({.precision = precision});
  return plan->build(PolicyUse::kTraining, seed);
}

/// What the adapter's file would hold, in the order of the names.
std::vector<const Parameter*> saved_parameters(const Policy& policy) {
  std::vector<const Parameter*> saved;
  for (const auto& [key, tensor] : policy.weight_file().tensors) saved.push_back(tensor.parameter);
  return saved;
}

void fill_factors_from_formula(const Policy& policy) {
  for (const auto& [key, tensor] : policy.weight_file().tensors) {
    if (key.find(".lora_") == std::string::npos) continue;
    tensor.parameter->value.detach().copy_(0.3 * formula_weight(key, tensor.shape));
  }
}

/// Those of one pass, side by side.
at::Tensor adapter_gradients(Policy& policy, const Batch& inputs) {
  loss(policy, inputs).backward();
  std::vector<at::Tensor> gradients;
  for (const Parameter* parameter : saved_parameters(policy)) {
    at::Tensor& gradient = parameter->value.mutable_grad();
    if (gradient.defined()) gradients.push_back(std::exchange(gradient, {}).flatten());
  }
  return at::cat(gradients);
}

class LoraParity : public ::testing::TestWithParam<std::tuple<std::string, bool>> {
 protected:
  LoraParity() {
    const std::string kind = name_.substr(0, name_.find('/'));
    inputs_ = read_batch(fixture(kind) / "inputs.safetensors");
    base_ = kind == "act" ? act_checkpoint("pre_norm") : (kind == "pi05" ? pi05_ : smolvla_).path();
    policy_ = adapt(base_, note_["flags"]);
    fill_factors_from_formula(*policy_);
  }

  [[nodiscard]] at::Tensor expected(const std::string& what) const {
    return peft_results().read(name_ + "/" + what).to(at::kDouble);
  }

  void expect_the_same_tensors_and_places() const {
    Json shapes = Json::object();
    for (const auto& [key, tensor] : policy_->weight_file().tensors) {
      shapes[key.substr(Adapter::kKeyPrefix.size())] = tensor.shape;
    }
    ASSERT_EQ(shapes, note_["shapes"]);
    std::vector<double> places;
    for (const Parameter* parameter : saved_parameters(*policy_)) {
      const OptimizerPosition position = parameter->position.value_or(OptimizerPosition{-1, -1});
      places.push_back(static_cast<double>(position.in_groups));
      places.push_back(static_cast<double>(position.in_one_list));
    }
    EXPECT_TRUE(close(at::tensor(places).view({-1, 2}), expected("positions"), 0));
  }

  void expect_the_same_gradients() const {
    loss(*policy_, inputs_).backward();
    const at::Tensor digests = expected("gradients");
    std::int64_t row = 0;
    for (const Parameter* parameter : saved_parameters(*policy_)) {
      const at::Tensor digest = digests[row++];
      // One that is trained here must be in the optimizer's file there.
      EXPECT_EQ(parameter->trainable, !digest[0].isnan().item<bool>()) << parameter->name;
      const at::Tensor gradient = std::exchange(parameter->value.mutable_grad(), {});
      EXPECT_TRUE(
          has_digest(gradient.defined() ? gradient : at::zeros(1), digest.nan_to_num(), 1e-4, 2e-6))
          << parameter->name;
    }
  }

  void expect_the_same_steps() const {
    const std::vector<const Parameter*> saved = saved_parameters(*policy_);
    std::vector<at::Tensor> before;
    before.reserve(saved.size());
    for (const Parameter* parameter : saved) before.push_back(parameter->value.detach().clone());
    const at::Tensor figures = expected("loss_norm");
    Learner learner(*policy_, Recipe::from_preset(policy_->training_preset()), figures.size(0), 0);
    for (const at::Tensor& row : figures.unbind()) {
      const StepFigures step = learner.step({&inputs_, 1});
      EXPECT_NEAR(step.loss, row[0].item<double>(), 1e-4);
      EXPECT_NEAR(step.grad_norm / row[1].item<double>(), 1, 1e-4);
    }
    const at::Tensor changes = expected("changes");
    for (std::int64_t i = 0; i < std::ssize(saved); ++i) {
      // Its values are all equal, so its gradient is rounding, which Adam scales up to whole steps.
      if (saved[i]->name.starts_with("model.decoder.layers.0.self_attn.lora_")) continue;
      EXPECT_TRUE(has_digest(saved[i]->value.detach() - before[i], changes[i], 0, 1e-4))
          << saved[i]->name;
    }
  }

  [[nodiscard]] ::testing::AssertionResult acts_as_trained(Policy& policy) const {
    return close(predict(policy, inputs_).to(at::kDouble), expected("action"), 1e-4);
  }

  std::string name_ = std::get<0>(GetParam());
  Json note_ = Json::parse(peft_results().metadata().at(name_));
  ScopedSpeedups speedups_{{.all = std::get<1>(GetParam())}};
  CapturedLog log_;
  TinyCheckpoint pi05_;
  TinySmolVla smolvla_;
  fs::path base_;
  Batch inputs_;
  std::unique_ptr<Policy> policy_;
};

TEST_P(LoraParity, TrainsAsPeftAndComesBackFromItsFiles) {
  ASSERT_NO_FATAL_FAILURE(expect_the_same_tensors_and_places());
  expect_the_same_gradients();
  expect_the_same_steps();
  EXPECT_TRUE(acts_as_trained(*policy_));

  const TemporaryFolder saved;
  policy_->save(saved.path(), saved.path());
  EXPECT_FALSE(fs::exists(saved / "model.safetensors"));
  const auto resumed = plan_policy({.path = saved.path(), .peft = {.is_resumed = true}}, {})
                           ->build(PolicyUse::kTraining, 1);
  EXPECT_TRUE(adapter_gradients(*resumed, inputs_).equal(adapter_gradients(*policy_, inputs_)));

  const auto plan = plan_policy({.path = saved.path()}, {});
  const TemporaryFolder merged;
  plan->write_merged(merged.path(), merged.path());
  EXPECT_TRUE(acts_as_trained(*plan->build(PolicyUse::kInference, 0)));
  EXPECT_FALSE(Adapter::is_used_in(merged.path()));
  EXPECT_TRUE(
      acts_as_trained(*plan_policy({.path = merged.path()}, {})->build(PolicyUse::kInference, 0)));
}

INSTANTIATE_TEST_SUITE_P(Cases, LoraParity,
                         ::testing::Combine(::testing::Values("pi05/default", "pi05/all_linear",
                                                              "pi05/mixed", "smolvla/default",
                                                              "smolvla/backbone", "act/attention",
                                                              "act/all_linear"),
                                            ::testing::Values(true)));
INSTANTIATE_TEST_SUITE_P(Twins, LoraParity,
                         ::testing::Combine(::testing::Values("pi05/mixed", "act/attention"),
                                            ::testing::Values(false)));

class Lora : public ::testing::Test {
 protected:
  [[nodiscard]] ::testing::AssertionResult refuses(
      const Json& flags, std::initializer_list<std::string_view> parts) const {
    return fails_with([&] { plan_policy({.path = base_.path(), .peft = peft_from(flags)}, {}); },
                      parts);
  }

  CapturedLog log_;
  TinyCheckpoint base_;
  TemporaryFolder saved_;
  Batch inputs_ = reference_inputs();
  Json everything_{{"target_modules", "all-linear"}, {"r", 2}};
};

TEST_F(Lora, StartsFromTheSeedAndAsTheBase) {
  // The deviations of PEFT's down factors, for 24 inputs and a rank of 16.
  for (const auto& [start, deviation] : {std::pair{Json(), 1 / std::sqrt(3 * 24.0)},
                                         {Json("gaussian"), 1 / 16.0},
                                         {Json("orthogonal"), 0.1 / std::numbers::sqrt2}}) {
    const Json flags{{"target_modules", R"(.*language_model.*\.0\..*(q|k|v|up|gate)_proj)"},
                     {"init_type", start}};
    const auto downs_from = [&](std::uint64_t seed) {
      const auto policy = adapt(base_.path(), flags, seed);
      EXPECT_TRUE(close(predict(*policy, inputs_), reference_results().read("action"), 1e-4));
      std::vector<at::Tensor> downs;
      for (const Parameter* factor : saved_parameters(*policy)) {
        const bool is_down = factor->name.ends_with("lora_A.weight");
        EXPECT_EQ(factor->value.any().item<bool>(), is_down || start == "orthogonal");
        if (is_down) downs.push_back(factor->value.detach());
      }
      return at::stack(downs);
    };
    const at::Tensor downs = downs_from(1);
    EXPECT_NEAR(downs.std().item<double>() / deviation, 1, 0.08) << start;
    EXPECT_FALSE(downs[0].equal(downs[1]));
    EXPECT_TRUE(downs.equal(downs_from(1)));
    EXPECT_FALSE(downs.equal(downs_from(2)));
  }
}

TEST_F(Lora, HoldsItsBaseOnceInTheNarrowestType) {
  const auto types_of = [](Policy& policy) {
    std::set<at::ScalarType> types;
    for (const Parameter& parameter : policy.parameters().all()) {
      if (parameter.trainable) EXPECT_EQ(parameter.value.scalar_type(), at::kFloat);
      if (parameter.name.ends_with("layers.0.mlp.up_proj.weight") ||
          parameter.name.ends_with("embed_tokens.weight")) {
        types.insert(parameter.value.scalar_type());
      }
    }
    return types;
  };
  const auto gradients_of = [&](Policy& policy) {
    fill_factors_from_formula(policy);
    return adapter_gradients(policy, inputs_);
  };
  const auto exact = adapt(base_.path(), everything_);
  EXPECT_EQ(types_of(*exact), std::set{at::kFloat});
  const at::Tensor expected = gradients_of(*exact);
  for (const Precision precision : {Precision::kBf16, Precision::kFp16}) {
    const auto policy = adapt(base_.path(), everything_, 0, precision);
    EXPECT_EQ(types_of(*policy), std::set{operand_type(precision)});
    const auto error = ((gradients_of(*policy) - expected).norm() / expected.norm()).item<double>();
    EXPECT_GT(error, 0);
    EXPECT_LT(error, precision == Precision::kBf16 ? 0.1 : 0.02);
  }

  base_.edit_tensors("model.safetensors", [](NamedTensors& tensors) {
    for (auto& [name, tensor] : tensors) tensor = tensor.to(at::kBFloat16);
  });
  const auto compact = adapt(base_.path(), everything_);
  EXPECT_EQ(types_of(*compact), std::set{at::kBFloat16});
  const at::Tensor of_compact = gradients_of(*compact);
  SpeedupOptions choice;
  choice[Speedup::kCompactWeights] = false;
  const ScopedSpeedups speedups(choice);
  const auto wide = adapt(base_.path(), everything_);
  EXPECT_EQ(types_of(*wide), std::set{at::kFloat});
  EXPECT_TRUE(gradients_of(*wide).equal(of_compact));
}

TEST_F(Lora, RecomputationChangesNoBit) {
  const auto policy = adapt(base_.path(), everything_);
  fill_factors_from_formula(*policy);
  const at::Tensor kept = adapter_gradients(*policy, inputs_);
  policy->parameters().block_set().recompute_every(1);
  EXPECT_TRUE(adapter_gradients(*policy, inputs_).equal(kept));
}

TEST_F(Lora, CachesOnlyWhatLiesBelowTheFirstAdapter) {
  std::vector<std::int64_t> work;
  for (const char* targets : {".*gemma_expert.*v_proj", ".*language_model.*v_proj", ".*fc1"}) {
    const auto policy = adapt(base_.path(), {{"target_modules", targets}});
    policy->cache_features({.disk_mb = 0}, inputs_.size());
    loss(*policy, inputs_);
    // Anything adapted that was cached is out of date from here on.
    fill_factors_from_formula(*policy);
    const std::int64_t before = kernels::requested_flops();
    const at::Tensor gradients = adapter_gradients(*policy, inputs_);
    work.push_back(kernels::requested_flops() - before);

    const auto uncached = adapt(base_.path(), {{"target_modules", targets}});
    fill_factors_from_formula(*uncached);
    const std::int64_t between = kernels::requested_flops();
    EXPECT_TRUE(close(gradients, adapter_gradients(*uncached, inputs_), 1e-5)) << targets;
    EXPECT_EQ(work.back() < kernels::requested_flops() - between, work.size() < 3) << targets;
  }
  EXPECT_TRUE(std::ranges::is_sorted(work));
}

TEST_F(Lora, RefusesWhatCannotBeTrained) {
  EXPECT_TRUE(
      refuses({{"target_modules", "q_proj"}}, {"matches no module", "[\"q_proj\"]", "fc1"}));
  EXPECT_TRUE(refuses({{"target_modules", "[_proj, wq]"}}, {"[\"_proj\",\"wq\"] matches no"}));
  EXPECT_TRUE(refuses({{"target_modules", "[]"}}, {"matches no module"}));
  EXPECT_TRUE(refuses({{"target_modules", "(q_proj"}}, {"not a regular expression"}));
  EXPECT_TRUE(refuses({{"target_modules", "(.*.*)*x"}}, {"takes too long"}));
  EXPECT_TRUE(refuses({{"target_modules", std::string(5000, '(')}}, {"at most 4096"}));
  EXPECT_TRUE(refuses({{"target_modules", "[embed_tokens]"}}, {"not a projection"}));
  EXPECT_TRUE(refuses({{"target_modules", "[lm_head]"}}, {"nothing to train"}));
  EXPECT_TRUE(refuses({{"target_modules", "[fc1]"}, {"full_training_modules", "[mlp]"}},
                      {"only modules that are trained whole"}));
  EXPECT_TRUE(refuses({{"full_training_modules", "[state_proj]"}}, {"ends in state_proj"}));
  EXPECT_TRUE(refuses({{"full_training_modules", "[layers]"}}, {"a list of modules"}));
  EXPECT_TRUE(refuses({{"method_type", "MISS"}}, {"MISS", "only LORA"}));
  EXPECT_TRUE(refuses({{"init_type", "pissa"}}, {"pissa", "gaussian"}));
  EXPECT_TRUE(refuses({{"init_type", "orthogonal"}, {"r", 3}}, {"even"}));
  EXPECT_TRUE(fails_with([] { adapt(act_checkpoint("pre_norm"), {{"r", 2}}); },
                         {"ACT has no default", "linear1", "self_attn"}));
}

TEST_F(Lora, WarnsOfNamesThatDoNothing) {
  adapt(base_.path(), {{"target_modules", "['q_proj', 'v_prog']"}});
  adapt(act_checkpoint("pre_norm"), everything_);
  ASSERT_EQ(log_.warnings.size(), 2);
  EXPECT_TRUE(contains(log_.warnings[0], {"v_prog"}));
  EXPECT_TRUE(contains(log_.warnings[1], {"out_proj alone has no effect"}));
}

TEST_F(Lora, NoticesABaseThatHasMovedOrChanged) {
  fs::create_directory_symlink(base_.path(), saved_ / "last");
  adapt(saved_ / "last", everything_)->save(saved_.path(), saved_.path());
  fs::remove(saved_ / "last");
  PolicyOptions options{.path = saved_.path()};
  const auto plan = [&] { plan_policy(options, {}); };
  // The heads do not count, as files differ in which of them they hold.
  base_.edit_tensors("model.safetensors", [](NamedTensors& tensors) {
    std::erase_if(tensors, [](const auto& named) {
      return named.first.ends_with("gemma_expert.lm_head.weight");
    });
  });
  plan();

  const TinyCheckpoint original;
  base_.edit_tensors("model.safetensors",
                     [](NamedTensors& tensors) { tensors.at("model.time_mlp_in.bias") *= 1.001; });
  EXPECT_TRUE(fails_with(plan, {"has changed since", "--policy.adapter_base"}));
  options.adapter_base = base_.path();
  plan();
  ASSERT_EQ(log_.warnings.size(), 1);
  EXPECT_TRUE(contains(log_.warnings[0], {"has other weights"}));

  fs::remove_all(base_.path());
  options.adapter_base.clear();
  EXPECT_TRUE(fails_with(plan, {"does not exist", "--policy.adapter_base"}));
  options.adapter_base = original.path();
  plan();
  EXPECT_EQ(log_.warnings.size(), 1);
}

TEST_F(Lora, DoublesAnAttentionsOutputUpdateThatAnEarlierPeftSaved) {
  const auto policy = adapt(act_checkpoint("pre_norm"), {{"target_modules", "[self_attn]"}});
  fill_factors_from_formula(*policy);
  policy->save(saved_.path(), saved_.path());
  Json config = read_json(saved_ / Adapter::kConfigFile);
  EXPECT_EQ(config["peft_version"], "0.22.0");
  const at::Tensor once = predict(*policy, act_inputs());
  for (const Parameter* factor : saved_parameters(*policy)) {
    if (factor->name.ends_with("out_proj.lora_B.weight")) factor->value.detach().mul_(2);
  }
  const at::Tensor twice = predict(*policy, act_inputs());
  ASSERT_FALSE(close(once, twice, 1e-3));
  for (const auto& [version, expected] : {std::pair{Json(), twice},
                                          {Json("0.21.2"), twice},
                                          {Json("0.21.1.dev0@1f"), once},
                                          {Json("1.0"), once}}) {
    config["peft_version"] = version;
    write_json(saved_ / Adapter::kConfigFile, config);
    const auto merged = plan_policy({.path = saved_.path()}, {})->build(PolicyUse::kInference, 0);
    EXPECT_TRUE(close(predict(*merged, act_inputs()), expected, 1e-5)) << version;
    EXPECT_TRUE(close(predict(*adapt(saved_.path(), {{"r", 16}}), act_inputs()), expected, 1e-5));
  }
}

TEST_F(Lora, GoesOnAsItWasMadeOrSaysWhyNot) {
  adapt(base_.path(), {{"r", 2}})->save(saved_.path(), saved_.path());
  EXPECT_EQ(saved_parameters(*adapt(saved_.path(), {{"r", 4}})).front()->shape[0], 2);
  ASSERT_EQ(log_.warnings.size(), 1);
  EXPECT_TRUE(contains(log_.warnings[0], {"--peft.r stays 2"}));

  Json config = read_json(saved_ / Adapter::kConfigFile);
  config["lora_dropout"] = 0.1;
  write_json(saved_ / Adapter::kConfigFile, config);
  EXPECT_TRUE(
      fails_with([&] { adapt(saved_.path(), {{"r", 2}}); }, {"lora_dropout = 0.1", "sinew merge"}));
}

}  // namespace
}  // namespace sinew::test
