#include "storage/mock_hub.h"
#include "support/tiny_openvla.h"
#include "support/tiny_pi05.h"

namespace sinew::test {
namespace {

class PolicyOnTheHub : public ::testing::Test {
 protected:
  static ::testing::AssertionResult runs(const PolicyOptions& options, const at::Tensor& expected) {
    const auto policy = plan_policy(options, {})->build(PolicyUse::kInference, 0);
    return close(predict(*policy, reference_inputs()), expected, 2e-5);
  }

  CapturedLog log_;
  MockHub hub_;
  TinyCheckpoint checkpoint_;
  at::Tensor expected_ = reference_results().read("action");
};

TEST_F(PolicyOnTheHub, RunsByNameAndRevisionWithoutItsTrainingState) {
  MockHub::Files files{{"training_state/optimizer_state.safetensors", "large"}};
  for (const auto& [path, bytes] : MockHub::files_of(checkpoint_.path())) {
    files["pretrained_model/" + path] = bytes;
  }
  hub_.publish(files, "v1");
  EXPECT_TRUE(runs({.path = "me/policy@v1"}, expected_));
  EXPECT_TRUE(hub_.server().requests("optimizer").empty());
  hub_.variables.set("HF_HUB_OFFLINE", "1");
  EXPECT_TRUE(runs({.path = "me/policy", .pretrained_revision = "v1"}, expected_));
}

TEST_F(PolicyOnTheHub, OftsModulesAreFetchedButNotItsAdapter) {
  const TinyOpenVla published;
  fs::copy(fixture("prismatic/proprio_projector--10_checkpoint.pt"), published.path());
  MockHub::Files files = MockHub::files_of(published.path());
  files["lora_adapter/adapter_model.safetensors"] = "large";
  hub_.publish(files);
  const auto plan = plan_policy({.path = "me/policy", .settings = {{"use_proprio", true}}}, {});
  EXPECT_NE(find_feature(plan->spec().inputs, kState), nullptr);
  EXPECT_TRUE(hub_.server().requests("adapter_model").empty());
}

TEST_F(PolicyOnTheHub, MayBeARunOfPrismatic) {
  hub_.publish({{"config.json", R"({"vla": {"base_vlm": "prism-dinosiglip-224px+7b"}})"},
                {"dataset_statistics.json",
                 read_file(fixture("openvla/checkpoint/dataset_statistics.json"))},
                {"checkpoints/step-000100-epoch-00-loss=0.2200.pt",
                 read_file(fixture("prismatic/vla.pt"))}});
  const Json settings{
      {"tokenizer", fixture("openvla/checkpoint")}, {"vision_heads", 2}, {"sizes.heads", 2}};
  EXPECT_EQ(plan_policy({.path = "me/policy", .settings = settings}, {})->spec().unnorm_key,
            "libero_spatial_no_noops");
}

TEST_F(PolicyOnTheHub, OfAnotherTypeIsRefusedBeforeItsWeightsAreFetched) {
  checkpoint_.edit_json("config.json", [](Json& json) { json["type"] = "vqbet"; });
  hub_.publish(MockHub::files_of(checkpoint_.path()));
  EXPECT_TRUE(fails_with([] { plan_policy({.path = "me/policy"}, {}); }, {"vqbet", "pi05"}));
  EXPECT_EQ(hub_.server().requests("/resolve/").size(), 1);
}

TEST_F(PolicyOnTheHub, ALocalOneAsksOnlyForATokenizerThatItLacks) {
  EXPECT_TRUE(runs({.path = checkpoint_.path()}, expected_));
  EXPECT_TRUE(hub_.server().requests().empty());

  hub_.publish(MockHub::files_of(checkpoint_.path() / "gemma"));
  checkpoint_.edit_json("policy_preprocessor.json", [](Json& json) {
    json["steps"][5]["config"]["tokenizer_name"] = "me/words";
  });
  EXPECT_TRUE(runs({.path = checkpoint_.path()}, expected_));
  EXPECT_TRUE(contains(fmt::to_string(fmt::join(log_.infos, "")), {"Downloading", "me/words"}));
  const std::size_t asked = hub_.server().requests().size();
  hub_.restart();
  EXPECT_TRUE(runs({.path = checkpoint_.path()}, expected_));
  EXPECT_EQ(hub_.server().requests().size(), asked);
}

TEST_F(PolicyOnTheHub, IsNamedWithItsCommitByAnAdapterTrainedOnIt) {
  hub_.publish(MockHub::files_of(checkpoint_.path()), "v1");
  const TemporaryFolder saved;
  plan_policy({.path = "me/policy@v1", .peft = {.r = 2}}, {})
      ->build(PolicyUse::kTraining, 0)
      ->save(saved.path(), saved.path());
  const Json config = read_json(saved / "adapter_config.json");
  EXPECT_EQ(config["base_model_name_or_path"], "me/policy");
  EXPECT_EQ(config["revision"].get<std::string>().size(), 40);
  hub_.variables.set("HF_HUB_OFFLINE", "1");
  EXPECT_TRUE(runs({.path = saved.path()}, expected_));
}

TEST_F(PolicyOnTheHub, IsAnAdaptersBase) {
  hub_.publish(MockHub::files_of(fixture("pi05/checkpoint")), "v2");
  fs::remove(checkpoint_.path() / "model.safetensors");
  fs::copy(fixture("pi05/adapter"), checkpoint_.path());
  checkpoint_.edit_json("adapter_config.json", [](Json& json) {
    json.update({{"base_model_name_or_path", "me/base"}, {"revision", "v2"}});
  });
  EXPECT_TRUE(runs({.path = checkpoint_.path()},
                   SafetensorsFile(checkpoint_.path() / "expected.safetensors").read("action")));
}

}  // namespace
}  // namespace sinew::test
