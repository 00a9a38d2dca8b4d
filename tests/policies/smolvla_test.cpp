// SmolVLA against LeRobot 0.6.1. The inputs have two letterboxed cameras, a masked one and a
// dropped one, an instruction that is cut, and steps past an episode's end.

#include <ATen/ATen.h>

#include "kernels/work.h"
#include "layers/parameters.h"
#include "support/formula.h"
#include "support/tiny_smolvla.h"

namespace sinew::test {
namespace {

void expect_lerobots_results(const std::string& variant) {
  SCOPED_TRACE(variant);
  const CapturedLog log;
  const TinySmolVla checkpoint;
  const auto expected = [&](const char* name) {
    return smolvla_results().read(variant + "/" + name);
  };
  EXPECT_TRUE(close(
      predict(*checkpoint.load(PolicyUse::kInference, smolvla_variant(variant)), smolvla_inputs()),
      expected("action"), 2e-5));

  const auto policy = checkpoint.load(PolicyUse::kTraining, smolvla_variant(variant));
  const at::Tensor value = loss(*policy, smolvla_inputs());
  EXPECT_TRUE(close(value, expected("loss_norm_lr")[0][0], 1e-5));
  value.backward();
  const at::Tensor gradients = expected("gradients");
  std::int64_t position = 0;
  for (const Parameter& parameter : policy->parameters().all()) {
    const at::Tensor gradient = gradients[position++];
    ASSERT_EQ(parameter.trainable, !gradient[0].isnan().item<bool>()) << parameter.name;
    if (!parameter.trainable) continue;
    EXPECT_TRUE(has_digest(parameter.value.grad(), gradient, 1e-4, 1e-7)) << parameter.name;
  }
}

TEST(SmolVla, ActionsLossAndGradientsEqualLeRobots) {
  for (const bool all : {true, false}) {
    const ScopedSpeedups speedups({.all = all});
    for (const char* variant : {"default", "all_trained", "other_inputs"}) {
      expect_lerobots_results(variant);
    }
  }
}

TEST(SmolVla, NoSpeedupAloneChangesTheActions) {
  const CapturedLog log;
  const TinySmolVla checkpoint;
  for (const SpeedupOptions& choice : catalogue_choices()) {
    const ScopedSpeedups speedups(choice);
    const auto policy = checkpoint.load(PolicyUse::kInference, smolvla_variant("other_inputs"));
    EXPECT_TRUE(close(predict(*policy, smolvla_inputs()),
                      smolvla_results().read("other_inputs/action"), 2e-5));
  }
}

TEST(SmolVla, ParametersStandInPyTorchsOrder) {
  const auto policy = TinySmolVla().load(PolicyUse::kTraining);
  std::vector<std::string> names;
  for (const Parameter& parameter : policy->parameters().all()) names.push_back(parameter.name);
  EXPECT_EQ(names, json_as<std::vector<std::string>>(smolvla_results().metadata().at("order"), ""));
}

TEST(SmolVla, ThePictureTheTextAndTheStateEachChangeTheAction) {
  const CapturedLog log;
  const auto policy = TinySmolVla().load(PolicyUse::kInference);
  const at::Tensor base = predict(*policy, smolvla_inputs());
  const std::vector<std::function<void(Batch&)>> changes{
      [](Batch& batch) { batch.at("observation.images.front")[0].fill_(200); },
      [](Batch& batch) { batch.task[0] = "pick up the blue cube"; },
      [](Batch& batch) { batch.at(kState)[0][3] += 1; }};
  for (const auto& change : changes) {
    Batch batch = smolvla_inputs();
    change(batch);
    const at::Tensor actions = predict(*policy, batch);
    EXPECT_FALSE(close(actions[0], base[0], 1e-3));
    EXPECT_TRUE(close(actions[1], base[1], 2e-5));
  }
}

TEST(SmolVla, RowsThatAreNotExecutedAreNotComputed) {
  const CapturedLog log;
  const auto policy = TinySmolVla().load(PolicyUse::kInference);
  const at::Tensor expected = smolvla_results().read("default/action");
  std::vector<Random> streams = sample_streams(0, "test", 0, 3);
  std::int64_t fewer_rows = 0;
  for (const std::int64_t rows : {1, 2, 6}) {
    const std::int64_t before = kernels::requested_flops();
    EXPECT_TRUE(close(policy->predict_first(smolvla_inputs(), streams, rows),
                      expected.narrow(1, 0, rows), 2e-5));
    const std::int64_t work = kernels::requested_flops() - before;
    EXPECT_GT(work, std::exchange(fewer_rows, work));
  }
}

TEST(SmolVla, WhatItSavesLoadsWithoutItsBackbone) {
  const CapturedLog log;
  const TemporaryFolder saved;
  TinySmolVla()
      .load(PolicyUse::kTraining, smolvla_variant("other_inputs"))
      ->save(saved.path(), "/gone");
  const auto policy = plan_policy({.path = saved.path()}, {})->build(PolicyUse::kInference, 0);
  EXPECT_TRUE(close(predict(*policy, smolvla_inputs()),
                    smolvla_results().read("other_inputs/action"), 2e-5));
}

TrainingData smolvla_robot() {
  TrainingData data{
      .features = {{.name = "observation.images.top", .dtype = "video", .shape = {8, 8, 3}},
                   {.name = kState, .shape = {3}},
                   {.name = kAction, .shape = {2}}},
      .tasks = {"pick up the cube"}};
  data.statistics[kState] = {{"mean", {0, 0, 0}}, {"std", {1, 1, 1}}};
  data.statistics[kAction] = {{"mean", {0, 0}}, {"std", {1, 1}}};
  return data;
}

TEST(SmolVla, ANewModelStartsFromItsBackbonesWeights) {
  constexpr std::string_view kVlm = "model.vlm_with_expert.vlm.";
  const TinySmolVla checkpoint;
  NamedTensors backbone;
  for (const auto& [name, value] :
       SafetensorsFile(checkpoint.path() / "model.safetensors").read_all()) {
    if (name.starts_with(kVlm)) backbone[name.substr(kVlm.size())] = value.to(at::kFloat);
  }
  const fs::path folder = checkpoint.path() / "smolvlm";
  write_safetensors(folder / "model.safetensors", backbone);
  PolicyOptions options{.type = "smolvla",
                        .settings = {{"vlm_model_name", folder}, {"num_vlm_layers", 3}}};

  const auto policy = plan_policy(options, {}, smolvla_robot())->build(PolicyUse::kTraining, 0);
  for (const Parameter& parameter : policy->parameters().all()) {
    EXPECT_NE(parameter.trainable, parameter.name.starts_with(kVlm)) << parameter.name;
    if (parameter.trainable) continue;
    EXPECT_TRUE(parameter.value.equal(backbone.at(parameter.name.substr(kVlm.size()))));
  }
  options.settings["num_vlm_layers"] = 5;
  EXPECT_TRUE(fails_with([&] { plan_policy(options, {}, smolvla_robot()); },
                         {"text_model.layers.4.", "no such tensor"}));
}

TEST(SmolVla, NormalisedPicturesAreNotClamped) {
  TrainingData robot = smolvla_robot();
  robot.statistics["observation.images.top"] = {{"mean", {0.5, 0.5, 0.5}},
                                                {"std", {0.2, 0.2, 0.2}}};
  const Json settings{{"normalization_mapping",
                       {{"VISUAL", "MEAN_STD"}, {"STATE", "MEAN_STD"}, {"ACTION", "MEAN_STD"}}}};
  const auto policy =
      plan_policy({.type = "smolvla", .size = "tiny", .settings = settings}, {}, robot)
          ->build(PolicyUse::kInference, 0);
  const auto actions = [&](std::int64_t side, int level) {
    return predict(
        *policy,
        {.tensors = {{"observation.images.top", at::full({1, side, side, 3}, level, at::kByte)},
                     {kState, at::zeros({1, 3})}},
         .task = {"pick"}});
  };
  // The model's own size is 32, at which nothing is scaled.
  EXPECT_TRUE(close(actions(64, 20), actions(32, 20), 1e-5));
  EXPECT_FALSE(close(actions(64, 20), actions(64, 100), 1e-3));
}

TEST(Planner, CamerasUnderOtherNamesGetARenameMapAndNotAComplaintAboutStatistics) {
  const Json inputs{{"observation.images.front", {{"type", "VISUAL"}, {"shape", {3, 8, 8}}}},
                    {kState, {{"type", "STATE"}, {"shape", {3}}}}};
  for (const char* type : {"act", "diffusion"}) {
    const PolicyOptions options{
        .type = type, .size = "tiny", .settings = {{"input_features", inputs}}};
    EXPECT_TRUE(
        fails_with([&] { plan_policy(options, {}, smolvla_robot()); },
                   {"--rename_map=", "observation.images.top", "observation.images.front"}));
    EXPECT_TRUE(fails_with(
        [&] {
          plan_policy(options, RenameMap{{"observation.images.top", "side"}}, smolvla_robot());
        },
        {"top (renamed to side)"}));
  }
}

TEST(SmolVla, TheDefaultsGiveThePublishedShapes) {
  const auto count = [](const Json& changes) {
    Json settings{{"load_vlm_weights", false}};
    settings.update(changes);
    // The weights, and two moments for each that is trained.
    return plan_policy({.type = "smolvla", .settings = settings}, {}, smolvla_robot())
               ->checkpoint_bytes() /
           4;
  };
  EXPECT_EQ(count(Json::object()), 450'046'176 + (2 * 99'880'992));
  EXPECT_EQ(count({{"num_vlm_layers", 0}, {"expert_width_multiplier", 0.5}}),
            604'934'176 + (2 * 97'451'872));
}

TEST(SmolVla, SettingsThatCannotWorkAreRefusedWithTheRemedy) {
  const TinySmolVla checkpoint;
  const auto loading = [&](const Json& settings) {
    return [&checkpoint, settings] { (void)checkpoint.load(PolicyUse::kInference, settings); };
  };
  EXPECT_TRUE(
      fails_with(loading({{"resize_imgs_with_padding", {20, 20}}}), {"multiple of 8", "[16,16]"}));
  EXPECT_TRUE(fails_with(loading({{"num_expert_layers", 3}}), {"does not divide"}));
  EXPECT_TRUE(fails_with(loading({{"num_expert_layers", 2}}), {"attention_mode=self_attn"}));
  EXPECT_TRUE(fails_with(loading({{"num_vlm_layers", 5}}),
                         {"missing:", "layers.4.", "--policy.num_vlm_layers"}));
  EXPECT_TRUE(fails_with(loading({{"max_state_dim", 9}}), {"state has 14", "max_state_dim=14"}));
  checkpoint.edit_json("smolvlm/config.json",
                       [](Json& json) { json["text_config"]["hidden_act"] = "relu"; });
  EXPECT_TRUE(fails_with(loading(Json::object()), {"config.json", "hidden_act is relu"}));
}

}  // namespace
}  // namespace sinew::test
