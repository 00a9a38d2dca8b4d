// Checkpoints that LeRobot 0.6 did not write whole. Expected actions are those of whatever did.

#include <ATen/ATen.h>

#include <limits>

#include "policies/pi05/model.h"
#include "support/tiny_smolvla.h"

namespace sinew::test {
namespace {

constexpr const char* kWholeWeights = "model.safetensors";

at::Tensor actions_of(const PolicyOptions& options, const Batch& inputs = reference_inputs()) {
  return predict(*plan_policy(options, {})->build(PolicyUse::kInference, 0), inputs);
}

::testing::AssertionResult is_refused_as(const PolicyOptions& options,
                                         std::initializer_list<std::string_view> parts) {
  return fails_with([&] { plan_policy(options, {}); }, parts);
}

TrainingData data_of_two_joints() {
  const FeatureStatistics range{
      {"mean", {0, 0}}, {"std", {1, 1}}, {"q01", {0, 0}}, {"q99", {1, 1}}};
  return {.features = {{.name = kState, .shape = {2}}, {.name = kAction, .shape = {2}}},
          .statistics = {{kState, range}, {kAction, range}}};
}

/// The files that another program saved, with the tiny pi0.5's weights under the names it gave
/// them.
class ForeignCheckpoint : public TinyCheckpoint {
 public:
  explicit ForeignCheckpoint(const fs::path& folder)
      : TinyCheckpoint(folder, "tokenizers/gemma"), expected(path() / "expected.safetensors") {
    fs::copy(fixture(folder), path(),
             fs::copy_options::recursive | fs::copy_options::skip_existing);
    NamedTensors tiny = SafetensorsFile(fixture("pi05/checkpoint") / kWholeWeights).read_all();
    tiny[pi05::kBackboneHeadName] = tiny.at(pi05::kEmbeddingName);
    NamedTensors tensors;
    for (const std::string name : Json::parse(expected.metadata().at("names"))) {
      tensors[name] = tiny.at(name.starts_with("model.") ? name : "model." + name);
    }
    write_safetensors(path() / kWholeWeights, tensors);
  }

  SafetensorsFile expected;
};

TEST(LeRobot04, IsRecognisedAndItsSwitchesAreSaved) {
  const CapturedLog log;
  const ForeignCheckpoint old("pi05/lerobot_0.4");
  const at::Tensor expected = old.expected.read("action");
  EXPECT_FALSE(close(actions_of({.path = old.path()}), expected, 1e-2));
  ASSERT_EQ(log.warnings.size(), 2);  // The other is of a prompt that is cut.
  EXPECT_TRUE(contains(log.warnings[0], {"LeRobot 0.4", "--policy.pad_state=true"}));
  for (const Json& one : {Json{{"pad_state", true}}, Json{{"letterbox_value", -3}}}) {
    EXPECT_FALSE(close(actions_of({.path = old.path(), .settings = one}), expected, 1e-3));
  }
  const Json both{{"pad_state", true}, {"letterbox_value", -3}};
  EXPECT_TRUE(close(actions_of({.path = old.path(), .settings = both}), expected, 2e-5));

  const TemporaryFolder saved;
  old.load(PolicyUse::kTraining, both)->save(saved.path(), saved.path());
  EXPECT_TRUE(close(actions_of({.path = saved.path()}), expected, 2e-5));
  plan_policy(
      {.type = "pi05",
       .pretrained_path = saved.path(),
       .settings = {{"input_features", read_json(saved / "config.json")["input_features"]}}},
      {}, data_of_two_joints());
  EXPECT_TRUE(contains(log.warnings.back(), {"LeRobot 0.6", "other actions"}));
}

class Openpi : public ::testing::Test {
 protected:
  Openpi() {
    inputs_.tensors["observation.images.base_0_rgb"] = inputs_.at("observation.images.front");
    inputs_.tensors["observation.images.left_wrist_0_rgb"] = inputs_.at("observation.images.wrist");
  }

  CapturedLog log_;
  ForeignCheckpoint checkpoint_{"pi05/openpi"};
  Batch inputs_ = reference_inputs();
  PolicyOptions options_{.path = checkpoint_.path(),
                         .settings = {{"image_resolution", {12, 12}},
                                      {"num_inference_steps", 8},
                                      {"tokenizer", checkpoint_.path() / "gemma/tokenizer.model"}}};
};

TEST_F(Openpi, GivesOpenpisActionsWithEachAsset) {
  EXPECT_TRUE(is_refused_as(options_, {"droid, physical-intelligence/libero", "unnorm_key"}));
  for (const char* asset : {"droid", "physical-intelligence/libero"}) {
    options_.unnorm_key = asset;
    const at::Tensor actions = actions_of(options_, inputs_);
    const at::Tensor expected = checkpoint_.expected.read(asset);
    EXPECT_TRUE(close(actions, expected, 5e-5)) << asset;
    // This dimension's range is about epsilon.
    EXPECT_TRUE(close(actions.select(2, 1), expected.select(2, 1), 1e-10)) << asset;
  }
}

TEST_F(Openpi, SaysWhatItsFilesLeaveOpen) {
  fs::remove_all(checkpoint_.path() / "assets/physical-intelligence");
  fs::remove(checkpoint_.path() / "config.json");
  EXPECT_TRUE(is_refused_as(options_, {"action_horizon", "--policy.chunk_size"}));
  options_.settings["chunk_size"] = 6;
  EXPECT_TRUE(close(actions_of(options_, inputs_), checkpoint_.expected.read("droid"), 1e-4));

  fs::remove_all(checkpoint_.path() / "assets/droid");
  EXPECT_TRUE(is_refused_as(options_, {"norm_stats.json", "copy it"}));
  EXPECT_EQ(plan_policy(options_, {}, data_of_two_joints())->spec().action.value_count(), 2);
  checkpoint_.edit_tensors(kWholeWeights, [](NamedTensors& tensors) {
    tensors["state_proj.weight"] = at::zeros({16, 9});
  });
  EXPECT_TRUE(
      fails_with([&] { plan_policy(options_, {}, data_of_two_joints()); }, {"openpi's pi0,"}));
  fs::remove(checkpoint_.path() / kWholeWeights);
  make_folder(checkpoint_.path() / "params");
  EXPECT_TRUE(is_refused_as(options_, {"JAX", "convert_jax_model_to_pytorch"}));
}

TEST(Shards, AreReadAsOneFileAndMustAllBeThere) {
  const CapturedLog log;
  const TinyCheckpoint checkpoint;
  std::map<std::string, NamedTensors> shards;
  Json index;
  for (const auto& [name, tensor] : SafetensorsFile(checkpoint.path() / kWholeWeights).read_all()) {
    const std::string shard = fmt::format("model-{}.safetensors", name.size() % 3);
    shards[shard][name] = tensor;
    index["weight_map"][name] = shard;
  }
  for (const auto& [name, tensors] : shards) write_safetensors(checkpoint.path() / name, tensors);
  fs::remove(checkpoint.path() / kWholeWeights);
  write_json(checkpoint.path() / "model.safetensors.index.json", index);
  EXPECT_TRUE(
      close(actions_of({.path = checkpoint.path()}), reference_results().read("action"), 2e-5));

  for (const auto& [place, remark] : {std::pair{"model-0.safetensors", "which lacks it"},
                                      {"model-9.safetensors", "does not exist"},
                                      {"../model-0.safetensors", "leaves the folder"}}) {
    index["weight_map"]["stray"] = place;
    write_json(checkpoint.path() / "model.safetensors.index.json", index);
    EXPECT_TRUE(is_refused_as({.path = checkpoint.path()}, {place, remark}));
  }
}

class Peft : public ::testing::Test {
 protected:
  Peft() {
    fs::copy(fixture("pi05/checkpoint"), base_);
    fs::remove(adapter_.path() / kWholeWeights);
    fs::copy(fixture("pi05/adapter"), adapter_.path());
    adapter_.edit_json("config.json", [](Json& json) { json["use_peft"] = true; });
  }

  CapturedLog log_;
  TinyCheckpoint adapter_;
  fs::path base_ = adapter_.path().parent_path() / "base";
  PolicyOptions options_{.path = adapter_.path()};
  at::Tensor expected_ =
      SafetensorsFile(fixture("pi05/adapter/expected.safetensors")).read("action");
};

TEST_F(Peft, IsMergedAndSavedWhole) {
  EXPECT_TRUE(close(actions_of(options_), expected_, 2e-5));
  EXPECT_FALSE(close(reference_results().read("action"), expected_, 1e-2));
  const TemporaryFolder saved;
  adapter_.load(PolicyUse::kTraining)->save(saved.path(), saved.path());
  fs::remove_all(base_);
  EXPECT_TRUE(close(actions_of({.path = saved.path()}), expected_, 2e-5));
}

TEST_F(Peft, FindsAMovedBaseWithOpenpisNamesByAFlag) {
  fs::remove_all(base_);
  EXPECT_TRUE(is_refused_as(options_, {"../base", "adapter_config.json", "--policy.adapter_base"}));
  const ForeignCheckpoint bare("pi05/openpi");
  options_.adapter_base = bare.path();
  EXPECT_TRUE(close(actions_of(options_), expected_, 2e-5));
  for (const fs::path& wrong : {adapter_.path(), fixture("smolvla/checkpoint")}) {
    options_.adapter_base = wrong;
    EXPECT_TRUE(is_refused_as(options_, {"whole pi0.5 policy"}));
  }
}

TEST_F(Peft, RefusesByNameWhatItWouldMergeWrongly) {
  const Json original = read_json(adapter_.path() / "adapter_config.json");
  const Json changes{{"peft_type", "IA3"},
                     {"init_lora_weights", "pissa"},
                     {"layer_replication", {{0, 1}}},
                     {"alpha_pattern", {{"(a*)*b", 1}}}};
  for (const auto& [key, value] : changes.items()) {
    Json config = original;
    config[key] = value;
    write_json(adapter_.path() / "adapter_config.json", config);
    EXPECT_TRUE(is_refused_as(options_, {key, "merge_and_unload"}));
  }
}

TEST_F(Peft, RefusesTensorsThatDoNotFit) {
  const std::string module = "base_model.model.model.action_in_proj";
  const auto edit = [&](const auto& change) {
    adapter_.edit_tensors("adapter_model.safetensors", change);
  };
  edit([&](NamedTensors& tensors) { tensors[module + ".lora_A.weight"] = at::zeros({2, 8}); });
  EXPECT_TRUE(is_refused_as(options_, {"cannot update model.action_in_proj.weight [16, 9]"}));
  edit([&](NamedTensors& tensors) { tensors.erase(module + ".lora_A.weight"); });
  EXPECT_TRUE(is_refused_as(options_, {"only some of the tensors", "action_in_proj"}));
}

/// The tiny SmolVLA, whose statistics a test stores elsewhere.
class OldSmolVla : public ::testing::Test {
 protected:
  static constexpr const char* kBefore =
      "policy_preprocessor_step_5_normalizer_processor.safetensors";
  static constexpr const char* kAfter =
      "policy_postprocessor_step_0_unnormalizer_processor.safetensors";

  /// `robot` is empty, or ends in an underscore.
  void embed_statistics(const std::string& robot, double shift = 0) const {
    checkpoint_.edit_tensors(kWholeWeights, [&](NamedTensors& tensors) {
      for (const char* name : {"mean", "std"}) {
        const auto add = [&](const char* module, const char* buffer, const char* feature) {
          tensors[fmt::format("{}.{}buffer_{}.{}", module, robot, buffer, name)] =
              statistics_.at(fmt::format("{}.{}", feature, name)) + shift;
        };
        add("normalize_inputs", "observation_state", kState);
        add("normalize_targets", "action", kAction);
        add("unnormalize_outputs", "action", kAction);
      }
    });
    fs::remove(checkpoint_.path() / "policy_preprocessor.json");
    fs::remove(checkpoint_.path() / "policy_postprocessor.json");
  }
  [[nodiscard]] ::testing::AssertionResult gives_lerobots_actions() const {
    return close(actions_of(options_, smolvla_inputs()), smolvla_results().read("default/action"),
                 2e-5);
  }

  CapturedLog log_;
  TinySmolVla checkpoint_;
  PolicyOptions options_{.path = checkpoint_.path()};
  NamedTensors statistics_ = SafetensorsFile(checkpoint_.path() / kBefore).read_all();
};

TEST_F(OldSmolVla, KeepsStatisticsAmongItsCompiledWeights) {
  checkpoint_.edit_tensors(kWholeWeights, [](NamedTensors& tensors) {
    NamedTensors compiled;
    for (const auto& [name, tensor] : tensors)
      compiled["model._orig_mod." + name.substr(6)] = tensor;
    tensors = compiled;
  });
  embed_statistics("");
  EXPECT_TRUE(gives_lerobots_actions());
  embed_statistics("", std::numeric_limits<double>::infinity());
  EXPECT_TRUE(is_refused_as(options_, {kWholeWeights, "no \"mean\"", kState}));
  EXPECT_EQ(plan_policy(options_, {}, data_of_two_joints())->spec().action.value_count(), 2);
}

TEST_F(OldSmolVla, NeedsAChoiceAmongSeveralRobots) {
  embed_statistics("so100-red_");
  EXPECT_TRUE(gives_lerobots_actions());
  embed_statistics("so100_", 1);
  EXPECT_TRUE(is_refused_as(options_, {"so100, so100-red", "--policy.unnorm_key"}));
  options_.unnorm_key = "so100-red";
  EXPECT_TRUE(gives_lerobots_actions());
  options_.unnorm_key = "so101";
  EXPECT_TRUE(is_refused_as(options_, {"so101", "so100, so100-red"}));
}

TEST_F(OldSmolVla, ThePublishedBaseIsNotNormalisedAndSaysSo) {
  const at::Tensor& mean = statistics_.at("action.mean");
  const at::Tensor& deviation = statistics_.at("action.std");
  for (const char* file : {kBefore, kAfter}) {
    write_safetensors(checkpoint_.path() / file,
                      {{"so100.buffer.action.mean", mean}, {"so100.buffer.action.std", deviation}});
  }
  Batch inputs = smolvla_inputs();
  inputs.tensors[kState] = (inputs.at(kState) - statistics_.at("observation.state.mean")) /
                           statistics_.at("observation.state.std");
  const at::Tensor expected = smolvla_results().read("default/action");
  EXPECT_TRUE(close((actions_of(options_, inputs) * deviation) + mean, expected, 2e-5));
  EXPECT_TRUE(
      contains(log_.warnings.at(0), {"observation.state or action", "unnorm_key", "so100"}));
  options_.unnorm_key = "so100";
  EXPECT_TRUE(close(actions_of(options_, inputs), expected, 2e-5));
}

TEST(PolicySettings, ABadValueNamesTheFileThatGaveIt) {
  const TinyCheckpoint checkpoint;
  PolicyOptions chosen{.path = checkpoint.path()};
  Options options;
  options.group("policy", chosen);
  options.apply({{"policy", {{"chunk_size", 0}}}}, "run.yaml");
  EXPECT_TRUE(is_refused_as(chosen, {"\"policy.chunk_size\" in run.yaml"}));
  options.apply({{"policy.chunk_size", "-1"}}, "");
  EXPECT_TRUE(is_refused_as(chosen, {"--policy.chunk_size must"}));
}

TEST(PolicySettings, ASavedRunsUnusedKeysMakeOneLineAndNoWarning) {
  const CapturedLog log;
  const TinyCheckpoint checkpoint;
  PolicyOptions chosen{.path = checkpoint.path()};
  Options options;
  options.group("policy", chosen);
  options.apply({{"policy", read_json(checkpoint.path() / "config.json")}}, "a/train_config.json");
  plan_policy(chosen, {});
  EXPECT_TRUE(log.warnings.empty());
  EXPECT_TRUE(contains(log.infos.at(0), {"a/train_config.json", "push_to_hub, policy.dtype"}));
}

}  // namespace
}  // namespace sinew::test
