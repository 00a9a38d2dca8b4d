// OpenVLA and OFT against timm's towers and transformers' Llama, and the files that describe them.

#include <ATen/ATen.h>

#include "batch/mixed.h"
#include "policies/openvla/policy.h"
#include "policies/openvla/prompt.h"
#include "policies/unnorm_key.h"
#include "support/tiny_openvla.h"

namespace sinew::test {
namespace {

at::Tensor oracles(const std::string& name) { return openvla_results().read(name); }

TEST(OpenVla, ActsAsTheOraclesUnderEveryChoiceOfSpeedups) {
  for (const bool is_oft : {false, true}) {
    const TinyOpenVla checkpoint(is_oft);
    const at::Tensor expected = oracles(is_oft ? "oft/action" : "tokens/action");
    for (const SpeedupOptions& choice : catalogue_choices()) {
      const ScopedSpeedups speedups(choice);
      // Neighbouring tokens lie 0.003 or more apart.
      EXPECT_TRUE(
          close(predict(*checkpoint.load(PolicyUse::kInference), openvla_inputs()), expected, 1e-5))
          << is_oft;
    }
  }
}

TEST(OpenVla, HasTheOraclesLogitsAndLoss) {
  const TinyOpenVla checkpoint;
  for (const bool all : {true, false}) {
    const ScopedSpeedups speedups({.all = all});
    const auto policy = checkpoint.load(PolicyUse::kInference);
    const at::Tensor logits =
        dynamic_cast<openvla::OpenVlaPolicy&>(*policy).labelled_logits(openvla_inputs());
    ASSERT_EQ(logits.sizes(), at::IntArrayRef({24, 32064}));
    EXPECT_TRUE(close(logits.index_select(1, oracles("tokens/logit_columns")),
                      oracles("tokens/logits"), 1e-4));
    EXPECT_TRUE(close(logits.logsumexp(1), oracles("tokens/log_sums"), 1e-4));
    EXPECT_TRUE(close(loss(*policy, openvla_inputs()), oracles("tokens/full/figures")[0][0], 1e-5));
  }
}

TEST(OpenVla, ReadsEveryInput) {
  for (const bool is_oft : {false, true}) {
    const auto policy = TinyOpenVla(is_oft).load(PolicyUse::kInference);
    const Batch usual = openvla_inputs();
    const at::Tensor actions = predict(*policy, usual);
    Batch reworded = usual;
    std::ranges::reverse(reworded.task);
    EXPECT_FALSE(close(predict(*policy, reworded), actions, 1e-3));
    for (const char* name :
         {"observation.images.image", "observation.images.wrist_image", kState}) {
      Batch changed = usual;
      changed.tensors[name] = at::zeros_like(usual.at(name));
      const bool is_read = is_oft || std::string_view(name).ends_with(".image");
      EXPECT_EQ(!close(predict(*policy, changed), actions, 1e-3), is_read) << name;
    }
  }
}

TEST(OpenVla, BinsAsNumPyDoesAtEveryEdge) {
  const openvla::ActionTokens tokens = openvla::Sizes().action_tokens();
  const at::Tensor ids = tokens.encode(oracles("bins/values"));
  EXPECT_TRUE(ids.equal(oracles("bins/tokens").to(at::kLong)));
  EXPECT_EQ(ids.min().item<std::int64_t>(), 31744);
  EXPECT_EQ(ids.max().item<std::int64_t>(), 31999);
  EXPECT_TRUE(
      close(tokens.decode(oracles("bins/ids").to(at::kLong)), oracles("bins/centres"), 1e-15));
}

TEST(OpenVla, ClipsScaledValuesLeavesMaskedOnesAndZeroesConstantOnes) {
  const Json statistics = read_json(fixture("openvla/checkpoint/dataset_statistics.json"));
  const openvla::Bounds bounds(statistics.front()["action"], openvla::RangeKind::kQuantiles, "");
  const at::Tensor raw = oracles("bounds/raw");
  const at::Tensor scaled = bounds.normalize(raw);
  EXPECT_TRUE(scaled.equal(oracles("bounds/normalized")));
  EXPECT_EQ(scaled.narrow(1, 0, 4).abs().max().item<double>(), 1);
  EXPECT_FALSE(scaled.select(1, 4).any().item<bool>());
  EXPECT_TRUE(scaled.select(1, 6).equal(raw.select(1, 6)));
  EXPECT_TRUE(close(bounds.unnormalize(scaled), oracles("bounds/restored"), 1e-7));

  const Json ends{{"min", {-4}}, {"q01", {-1}}, {"q99", {1}}, {"max", {12}}};
  const openvla::Bounds extremes(ends, openvla::RangeKind::kExtremes, "");
  EXPECT_TRUE(close(extremes.normalize(at::tensor({8.F})), at::tensor({0.5F}), 1e-7));
  EXPECT_TRUE(close(extremes.unnormalize(at::tensor({0.5F})), at::tensor({8.F}), 1e-7));
}

TEST(OpenVla, BothOfLlamasTokenizerFilesGiveTransformersPrompts) {
  const auto expected = Json::parse(openvla_results().metadata().at("prompts"));
  const std::vector<std::string> tasks = openvla_inputs().task;
  for (const char* file : {"tokenizer.json", "tokenizer.model"}) {
    const Tokenizer tokenizer = Tokenizer::load(fixture("openvla/checkpoint") / file);
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      EXPECT_EQ(Json(openvla::tokenize_prompt(tokenizer, tasks[i], {})), expected[i]) << file;
      EXPECT_EQ(expected[i].back(), 29871);
    }
    const auto tokenize = [&](const std::string& task) {
      return [&, task] { openvla::tokenize_prompt(tokenizer, task, {}); };
    };
    EXPECT_TRUE(fails_with(tokenize(std::string(3000, '7')), {"2048 or more", "Shorten"}));
    EXPECT_TRUE(fails_with(tokenize("caf\xE9"), {"not UTF-8"}));
  }
}

class OpenVlaFolder : public ::testing::Test {
 protected:
  [[nodiscard]] std::unique_ptr<PolicyPlan> plan(const std::string& key = "") const {
    return plan_policy({.path = checkpoint_.path(), .unnorm_key = key}, {});
  }

  /// Whether the folder is refused once `patch` is merged into one of its files.
  [[nodiscard]] ::testing::AssertionResult is_refused_with(
      const char* file, std::string_view patch,
      std::initializer_list<std::string_view> parts) const {
    const Json original = read_json(checkpoint_.path() / file);
    checkpoint_.edit_json(file, [&](Json& json) { json.merge_patch(Json::parse(patch)); });
    ::testing::AssertionResult result = fails_with([&] { static_cast<void>(plan()); }, parts);
    write_json(checkpoint_.path() / file, original);
    return result;
  }

  CapturedLog log_;
  TinyOpenVla checkpoint_;
};

TEST_F(OpenVlaFolder, TheKeyChoosesStatisticsAndAWrongOneListsThem) {
  const auto actions = [&](const std::string& key) {
    return predict(*plan(key)->build(PolicyUse::kInference, 0), openvla_inputs());
  };
  EXPECT_TRUE(close(actions("libero_spatial"), oracles("tokens/action"), 1e-5));
  EXPECT_TRUE(fails_with([&] { actions("bridge_orig"); },
                         {"dataset_statistics.json", "libero_spatial_no_noops"}));

  fs::remove(checkpoint_.path() / "dataset_statistics.json");
  EXPECT_TRUE(fails_with([&] { actions(""); },
                         {"2 datasets", "--policy.unnorm_key", "bridge_orig", "taco_play"}));
  EXPECT_TRUE(fails_with([&] { actions("bridge"); }, {"\"bridge\"", "bridge_orig", "taco_play"}));
  const at::Tensor bridge = actions("bridge_orig");
  const at::Tensor taco = actions("taco_play");
  EXPECT_FALSE(close(bridge, taco, 1e-2));
  EXPECT_TRUE(bridge.select(2, 6).equal(taco.select(2, 6))) << "the gripper is not scaled";
  EXPECT_TRUE(is_refused_with("config.json", R"({"norm_stats": null})", {"names no dataset"}));
}

TEST_F(OpenVlaFolder, EachSampleMayNameItsStatistics) {
  fs::remove(checkpoint_.path() / "dataset_statistics.json");
  const auto bridge = plan("bridge_orig")->build(PolicyUse::kInference, 0);
  const auto taco = plan("taco_play")->build(PolicyUse::kInference, 0);
  Batch batch = openvla_inputs();
  const at::Tensor expected = predict(*bridge, batch);
  expected[1].copy_(predict(*taco, batch)[1]);

  const at::Tensor keys = at::full({batch.size()}, robot_id("bridge_orig"), at::kLong);
  batch.tensors[kUnnormKey] = keys;
  keys[1] = robot_id("taco_play");
  EXPECT_TRUE(predict(*bridge, batch).equal(expected));
  EXPECT_TRUE(predict(*taco, batch).equal(expected));
  keys[1] = robot_id("tacos");
  EXPECT_TRUE(fails_with([&] { predict(*taco, batch); }, {"unnorm_key", "bridge_orig, taco_play"}));
}

TEST_F(OpenVlaFolder, RefusesDamagedStatistics) {
  const auto is_refused = [&](std::string_view action,
                              std::initializer_list<std::string_view> parts) {
    return is_refused_with(
        "dataset_statistics.json",
        fmt::format(R"({{"libero_spatial_no_noops": {{"action": {}}}}})", action), parts);
  };
  EXPECT_TRUE(is_refused("null", {"libero_spatial_no_noops", "action"}));
  EXPECT_TRUE(is_refused(R"({"q99": null})", {"dataset_statistics.json", "q99"}));
  EXPECT_TRUE(is_refused(R"({"q99": [1, 2]})", {"q99", "7 finite numbers"}));
  EXPECT_TRUE(is_refused(R"({"q01": []})", {"q01"}));
  EXPECT_TRUE(is_refused(R"({"q01": [9, 9, 9, 9, 9, 9, 9]})", {"q01", "above q99"}));
  EXPECT_TRUE(is_refused(R"({"mask": [true]})", {"mask has 1 values"}));
}

TEST_F(OpenVlaFolder, RefusesAnotherArchitecture) {
  for (const auto& [patch, part] :
       {std::pair{R"({"text_config": {"model_type": "mistral"}})", "mistral"},
        {R"({"text_config": {"rope_scaling": {"type": "linear"}}})", "linear"},
        {R"({"text_config": {"num_attention_heads": 7}})", "7 query heads"},
        {R"({"text_config": {"num_attention_heads": 0}})", "num_attention_heads"},
        {R"({"use_fused_vision_backbone": false})", "use_fused_vision_backbone"},
        {R"({"timm_override_act_layers": [null, "quick_gelu"]})", "quick_gelu"},
        {R"({"llm_backbone_id": "vicuna-v15-7b"})", "prompt"},
        {R"({"n_action_bins": 40000})", "n_action_bins"}}) {
    EXPECT_TRUE(is_refused_with("config.json", patch, {"config.json", part}));
  }
  EXPECT_TRUE(is_refused_with("preprocessor_config.json",
                              R"({"image_resize_strategy": "letterbox"})", {"letterbox"}));
  checkpoint_.edit_tensors("model.safetensors",
                           [](NamedTensors& tensors) { tensors.erase("projector.fc2.bias"); });
  EXPECT_TRUE(fails_with([&] { static_cast<void>(plan()); }, {"missing", "projector.fc2.bias"}));
}

TEST_F(OpenVlaFolder, RefusesAPublishedModelOfQwenAndReadsItsOtherFiles) {
  const fs::path published = sample("checkpoint-configs/openvla-layout");
  if (!fs::exists(published)) GTEST_SKIP() << published << " is absent";
  EXPECT_TRUE(
      fails_with([&] { plan_policy({.path = published}, {}); }, {"config.json", "qwen2", "Llama"}));

  fs::remove(checkpoint_.path() / "dataset_statistics.json");
  write_json(checkpoint_.path() / "preprocessor_config.json",
             read_json(published / "preprocessor_config.json"));
  const Json statistics = read_json(published / "config.json")["norm_stats"];
  checkpoint_.edit_json("config.json", [&](Json& json) { json["norm_stats"] = statistics; });
  for (const auto& [key, entry] : statistics.items()) {
    EXPECT_EQ(plan(key)->spec().action.shape, Shape{7}) << key;
  }
}

TEST_F(OpenVlaFolder, TakesTheCameraThatIsNotAWristsUnlessItIsTold) {
  const Batch usual = openvla_inputs();
  const Batch other{
      .tensors = {{"observation.images.a_wrist", usual.at("observation.images.wrist_image")},
                  {"observation.images.front", usual.at("observation.images.image")}},
      .task = usual.task};
  const at::Tensor expected = oracles("tokens/action");
  EXPECT_TRUE(close(predict(*checkpoint_.load(PolicyUse::kInference), other), expected, 1e-5));

  const at::Tensor of_wrist = predict(
      *checkpoint_.load(PolicyUse::kInference, {{"cameras", {"observation.images.a_wrist"}}}),
      other);
  EXPECT_FALSE(close(of_wrist, expected, 1e-3));
  const RenameMap renaming{{"observation.images.a_wrist", "observation.images.image"}};
  const auto renamed = plan_policy({.path = checkpoint_.path()}, renaming);
  EXPECT_TRUE(predict(*renamed->build(PolicyUse::kInference, 0), other).equal(of_wrist));

  const auto oft = TinyOpenVla(/*is_oft=*/true).load(PolicyUse::kInference);
  Batch lacking = usual;
  lacking.tensors.erase("observation.images.wrist_image");
  EXPECT_TRUE(fails_with([&] { predict(*oft, lacking); }, {"observation.images.image2"}));
}

TEST_F(OpenVlaFolder, WhatIsSavedHasThePublishedTensorsAndActsAlike) {
  const TemporaryFolder saved;
  checkpoint_.load(PolicyUse::kTraining)->save(saved.path(), saved.path());
  const NamedTensors written = SafetensorsFile(saved / "model.safetensors").read_all();
  const NamedTensors published = openvla_weights();
  ASSERT_EQ(written.size(), published.size());
  for (const auto& [name, tensor] : published) EXPECT_TRUE(written.at(name).equal(tensor)) << name;
  // OpenVLA's code looks for the statistics in both.
  EXPECT_EQ(read_json(saved / "config.json")["norm_stats"],
            read_json(checkpoint_.path() / "dataset_statistics.json"));
  fs::remove(saved / "sinew.json");
  const auto again = plan_policy({.path = saved.path()}, {})->build(PolicyUse::kInference, 0);
  EXPECT_TRUE(close(predict(*again, openvla_inputs()), oracles("tokens/action"), 1e-5));
}

TEST_F(OpenVlaFolder, WeightsThatAreNotNumbersGiveNoAction) {
  checkpoint_.edit_tensors("model.safetensors", [](NamedTensors& tensors) {
    tensors.at("projector.fc2.bias")[0] = NAN;
  });
  const auto policy = checkpoint_.load(PolicyUse::kInference);
  EXPECT_TRUE(fails_with([&] { predict(*policy, openvla_inputs()); }, {"NaN"}));
}

}  // namespace
}  // namespace sinew::test
