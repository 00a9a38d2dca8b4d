#include <ATen/ATen.h>

#include <limits>

#include "layers/parameters.h"
#include "policies/pi05/model.h"
#include "support/tiny_pi05.h"

namespace sinew::test {
namespace {

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kPreprocessor = "policy_preprocessor.json";
constexpr const char* kStatistics = "policy_preprocessor_step_3_normalizer_processor.safetensors";

class Checkpoint : public ::testing::Test {
 protected:
  [[nodiscard]] ::testing::AssertionResult gives_reference_actions() const {
    return close(predict(*checkpoint_.load(PolicyUse::kInference), reference_inputs()),
                 reference_results().read("action"), 2e-5);
  }
  [[nodiscard]] ::testing::AssertionResult is_refused(
      std::initializer_list<std::string_view> parts) const {
    return fails_with([&] { plan_policy({.path = checkpoint_.path()}, {}); }, parts);
  }

  CapturedLog log_;
  TinyCheckpoint checkpoint_;
};

TEST_F(Checkpoint, SavedCopyStandsAloneAndGivesTheSameActions) {
  const TemporaryFolder folder;
  checkpoint_.load(PolicyUse::kTraining)->save(folder / "saved", folder / "saved");
  fs::remove_all(checkpoint_.path());
  fs::rename(folder / "saved", checkpoint_.path());
  EXPECT_TRUE(gives_reference_actions());

  const SafetensorsFile original(fixture("pi05/checkpoint") / kWeights);
  const SafetensorsFile saved(checkpoint_.path() / kWeights);
  EXPECT_EQ(saved.entries().size(), original.entries().size());
  EXPECT_TRUE(saved.read(pi05::kBackboneHeadName).equal(original.read(pi05::kEmbeddingName)));
  // LeRobot refuses a config with a key that it does not know.
  const Json known = read_json(fixture("pi05/checkpoint/config.json"));
  const Json written = read_json(checkpoint_.path() / "config.json");
  for (const auto& [key, value] : written.items()) EXPECT_TRUE(known.contains(key)) << key;
}

TEST_F(Checkpoint, OpensOpenpisNamesAndATiedEmbedding) {
  checkpoint_.edit_tensors(kWeights, [](NamedTensors& tensors) {
    tensors[pi05::kBackboneHeadName] = tensors.extract(pi05::kEmbeddingName).mapped();
    NamedTensors bare;
    for (const auto& [name, tensor] : tensors) bare[name.substr(6)] = tensor.to(at::kDouble);
    tensors = bare;
  });
  EXPECT_TRUE(gives_reference_actions());
}

TEST_F(Checkpoint, ListsEveryMissingExtraAndMisshapenTensorAndNoOther) {
  const std::string layer = std::string(pi05::kBackbonePrefix) + ".layers.0.";
  checkpoint_.edit_tensors(kWeights, [&](NamedTensors& tensors) {
    tensors.erase(layer + "self_attn.k_proj.weight");
    tensors.erase("model.time_mlp_in.bias");
    tensors[layer + "mlp.gate_proj.weight"] = at::zeros({5, 24});
    tensors[std::string(pi05::kBackbonePrefix) + ".layers.2.stray"] = at::zeros({2});
  });
  try {
    plan_policy({.path = checkpoint_.path()}, {});
    FAIL();
  } catch (const Error& error) {
    const std::string message = error.what();
    EXPECT_TRUE(
        contains(message, {kWeights, "missing:   " + layer + "self_attn.k_proj.weight",
                           "missing:   model.time_mlp_in.bias",
                           "gate_proj.weight is [5, 24], expected [28, 24]", "layers.2.stray"}));
    EXPECT_EQ(std::ranges::count(message, '\n'), 5) << message;
  }
}

TEST_F(Checkpoint, RefusesCutWeightsAndLfsPointers) {
  const fs::path weights = checkpoint_.path() / kWeights;
  fs::resize_file(weights, fs::file_size(weights) - 1);
  EXPECT_TRUE(is_refused({kWeights, "truncated"}));
  write_file(weights, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n");
  EXPECT_TRUE(is_refused({kWeights, "git lfs pull"}));
}

TEST_F(Checkpoint, RefusesAFeatureWithoutStatistics) {
  checkpoint_.edit_tensors(kStatistics,
                           [](NamedTensors& tensors) { tensors.erase("observation.state.q99"); });
  EXPECT_TRUE(is_refused({kStatistics, "q99", "observation.state"}));
  checkpoint_.edit_json(kPreprocessor, [](Json& json) { json["steps"][3].erase("state_file"); });
  EXPECT_TRUE(is_refused({kPreprocessor, "statistics", "observation.state"}));
}

TEST_F(Checkpoint, RefusesAStateFileOutsideItsFolder) {
  checkpoint_.edit_json(kPreprocessor,
                        [](Json& json) { json["steps"][3]["state_file"] = "a/../../b"; });
  EXPECT_TRUE(is_refused({kPreprocessor, "leaves the folder"}));
}

TEST_F(Checkpoint, RefusesUnknownStepsAndWarnsOfUnknownSettings) {
  checkpoint_.edit_json("config.json", [](Json& json) { json["from_the_future"] = 1; });
  plan_policy({.path = checkpoint_.path()}, {});
  ASSERT_EQ(log_.warnings.size(), 1);
  EXPECT_TRUE(contains(log_.warnings[0], {"from_the_future", "config.json"}));
  checkpoint_.edit_json(kPreprocessor,
                        [](Json& json) { json["steps"][1]["registry_name"] = "crop"; });
  EXPECT_TRUE(is_refused({kPreprocessor, "\"crop\""}));
}

TEST_F(Checkpoint, NamesAMissingTokenizerAndTheFlagForIt) {
  fs::remove_all(checkpoint_.path() / "gemma");
  EXPECT_TRUE(is_refused({"gemma", "--policy.tokenizer"}));
  const auto policy = checkpoint_.load(
      PolicyUse::kInference, {{"tokenizer", fixture("tokenizers/gemma/tokenizer.model")}});
  EXPECT_TRUE(
      close(predict(*policy, reference_inputs()), reference_results().read("action"), 2e-5));
}

TEST_F(Checkpoint, ReadsItsJsonAsWindowsSavesIt) {
  std::string text = read_file(checkpoint_.path() / "config.json");
  text.replace(text.find("\"chunk_size\": 6"), 15, "\"chunk_size\": 6.0");
  text.replace(text.find("false"), 5, "False");
  std::string saved = "\xEF\xBB\xBF";
  for (const char c : text) saved += c == '\n' ? std::string("\r\n") : std::string(1, c);
  write_file(checkpoint_.path() / "config.json", saved);
  EXPECT_TRUE(gives_reference_actions());
}

TEST_F(Checkpoint, RefusesNonFiniteInputsAndWeights) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  Batch inputs = reference_inputs();
  inputs.at(kState)[1][2] = kNan;
  EXPECT_TRUE(fails_with([&] { predict(*checkpoint_.load(PolicyUse::kInference), inputs); },
                         {kState, "NaN", "sample 1"}));
  checkpoint_.edit_tensors(
      kWeights, [](NamedTensors& tensors) { tensors["model.time_mlp_in.bias"][0] = kNan; });
  EXPECT_TRUE(
      fails_with([&] { predict(*checkpoint_.load(PolicyUse::kInference), reference_inputs()); },
                 {"NaN", kWeights}));
}

TEST_F(Checkpoint, OtherCameraNamesGetAMapThatWorks) {
  const Feature state{.name = kState, .shape = {7}};
  const Features offered{
      {.name = "cam.top", .dtype = "video"}, {.name = "cam.wrist", .dtype = "video"}, state};
  const auto plan = plan_policy({.path = checkpoint_.path()}, {});
  EXPECT_TRUE(fails_with(
      [&] { match_inputs(plan->spec(), offered, "the robot"); },
      {"cam.top, cam.wrist", "observation.images.front",
       R"(--rename_map='{"cam.top":"observation.images.side","cam.wrist":"observation.images.wrist"}')"}));

  Batch inputs = reference_inputs();
  inputs.tensors["hand"] = inputs.tensors.extract("observation.images.wrist").mapped();
  const auto policy =
      plan_policy({.path = checkpoint_.path()}, RenameMap{{"hand", "observation.images.wrist"}})
          ->build(PolicyUse::kInference, 0);
  EXPECT_TRUE(close(predict(*policy, inputs), reference_results().read("action"), 2e-5));
}

TEST_F(Checkpoint, FreezingKeepsGradientsFromThoseParts) {
  const auto policy = checkpoint_.load(PolicyUse::kTraining, {{"train_expert_only", true}});
  loss(*policy, reference_inputs()).backward();
  for (const Parameter& parameter : policy->parameters().all()) {
    if (!parameter.value.defined()) continue;
    EXPECT_EQ(parameter.value.grad().defined(), !parameter.name.starts_with(pi05::kPaliGemmaPrefix))
        << parameter.name;
  }
}

TrainingData one_camera_data() {
  const FeatureStatistics range{{"min", {0, 0}}, {"q01", {0, 0}}, {"q99", {1, 1}}, {"max", {1, 1}}};
  return {.features = {{.name = "observation.images.top", .dtype = "video", .shape = {8, 8, 3}},
                       {.name = kState, .shape = {2}},
                       {.name = kAction, .shape = {2}}},
          .statistics = {{kState, range}, {kAction, range}},
          .tasks = {"wave"}};
}

TEST(NewPolicy, TooBigForMemoryIsRefusedBeforeAllocating) {
  const auto plan = plan_policy({.type = "pi05",
                                 .settings = {{"sizes.depth", 256},
                                              {"sizes.backbone_mlp_width", 131072},
                                              {"sizes.backbone_width", 65536}}},
                                {}, one_camera_data());
  EXPECT_TRUE(fails_with([&] { plan->build(PolicyUse::kTraining, 0); },
                         {"does not fit in memory", "TB", "--policy.train_expert_only"}));
}

TEST(NewPolicy, WarnsOfActionsFarBeyondTheirQuantiles) {
  const CapturedLog log;
  TrainingData data = one_camera_data();
  data.statistics[kAction]["max"] = {2, 49};
  plan_policy({.type = "pi05", .size = "tiny"}, {}, data);
  EXPECT_TRUE(log.warnings.empty());
  plan_policy({.type = "pi05"}, {}, data);
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(contains(log.warnings[0], {"dimension 1", "reaches 97", "ACTION=MIN_MAX"}));
}

TEST(NewPolicy, PublishedSizesHaveThePublishedParameterCount) {
  ParameterSet parameters;
  const pi05::Model model(parameters, {});
  std::int64_t count = 0;
  for (const Parameter& parameter : parameters.all()) {
    if (parameter.name != pi05::kBackboneHeadName) count += parameter.size();
  }
  EXPECT_EQ(count, 3'616'757'520);
  EXPECT_EQ(parameters.all().size(), 813);
}

TEST(NewPolicy, WeightsDependOnTheSeedAndNotOnTheCatalogue) {
  const auto weights = [](std::uint64_t seed, bool all) {
    const ScopedSpeedups speedups({.all = all});
    return plan_policy({.type = "pi05", .size = "tiny"}, {}, one_camera_data())
        ->build(PolicyUse::kTraining, seed)
        ->parameters()
        .values();
  };
  const NamedTensors first = weights(1, true);
  for (const auto& [name, tensor] : weights(1, false))
    EXPECT_TRUE(tensor.equal(first.at(name))) << name;
  EXPECT_FALSE(weights(2, true).at(pi05::kEmbeddingName).equal(first.at(pi05::kEmbeddingName)));
}

}  // namespace
}  // namespace sinew::test
