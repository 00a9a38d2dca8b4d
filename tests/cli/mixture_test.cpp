#include <ATen/ATen.h>

#include "cli/commands.h"
#include "data/robots.h"
#include "layers/parameters.h"
#include "policies/feature_cache.h"
#include "policies/inputs.h"
#include "support/ranks.h"
#include "train/examples.h"

namespace sinew::test {
namespace {

class MixtureTraining : public ::testing::Test {
 protected:
  using Flags = std::vector<std::string>;

  [[nodiscard]] Flags flags(const std::string& type, const fs::path& output, Flags more) const {
    more.insert(more.begin(),
                {"train", "--dataset.mixture=" + entries_.dump(), "--policy.type=" + type,
                 "--policy.size=tiny", "--batch_size=4", "--threads=1", "--log_freq=1",
                 "--memory.check=false", fmt::format("--output_dir={}", folder_ / output)});
    if (type == "pi05") more.emplace_back("--policy.image_resolution=[8,8]");
    return more;
  }

  static int run(const Flags& words) {
    ::testing::internal::CaptureStdout();
    const int status = run_program(words);
    ::testing::internal::GetCapturedStdout();
    return status;
  }

  [[nodiscard]] fs::path saved(const fs::path& output) const {
    return folder_ / output / "checkpoints/last/pretrained_model";
  }

  /// The robot's dataset by itself, under its own names.
  [[nodiscard]] std::unique_ptr<Dataset> alone(bool is_arm) const {
    if (is_arm) return open_dataset(arm_);
    return open_dataset(
        DatasetOptions{.root = crane_,
                       .composition = {.state = {"state.joints", "state.gripper"},
                                       .action = {"action.joints[1:]", "action.gripper"}}});
  }

  static at::Tensor gradients(Policy& policy) {
    std::vector<at::Tensor> parts;
    for (Parameter& parameter : policy.parameters().all()) {
      if (!parameter.value.defined() || !parameter.value.grad().defined()) continue;
      parts.push_back(parameter.value.grad().flatten().clone());
      parameter.value.mutable_grad().zero_();
    }
    return at::cat(parts);
  }

  TemporaryFolder folder_;
  CapturedLog log_;
  fs::path arm_ = record_arm(folder_ / "arm");
  fs::path crane_ = record_crane(folder_ / "crane");
  Json entries_{{{"root", arm_}}, crane_entry(crane_)};
};

struct MixedCase {
  std::string type;
  std::vector<std::string> flags;
  bool has_speedups = true;

  friend std::ostream& operator<<(std::ostream& out, const MixedCase& chosen) {
    return out << chosen.type << " " << chosen.flags.front();
  }
};

class MixedBatch : public MixtureTraining, public ::testing::WithParamInterface<MixedCase> {};

TEST_P(MixedBatch, GivesWhatItsSamplesGiveAloneAndEachRobotGetsItsOwnActions) {
  Flags more = GetParam().flags;
  more.insert(more.end(), {"--steps=3", "--feature_cache.disk_mb=0"});
  ASSERT_EQ(run(flags(GetParam().type, "run", more)), 0) << log_.warnings.back();
  const ScopedSpeedups speedups({.all = GetParam().has_speedups});
  const auto load = [&](const std::string& robot, PolicyUse use) {
    return plan_policy({.path = saved("run"), .unnorm_key = robot}, {})->build(use, 0);
  };
  DatasetOptions options;
  Options declared;
  options.describe(declared);
  declared.apply({{"mixture", entries_}}, "");
  const auto mixture = open_dataset(options);
  const auto policy = load("arm", PolicyUse::kTraining);
  policy->cache_features({.disk_mb = 0}, 29);
  // The arm has frames 0 to 17.
  const std::vector<std::int64_t> frames{19, 0, 7, 24, 18};
  Batch batch = mixture->read(frames, sample_for(policy->spec(), mixture->info()));
  batch.tensors.erase(kActionIsPad);
  std::vector<Random> streams = sample_streams(1, "test", 0, batch.size());
  const at::Tensor loss = policy->loss(batch, streams);
  loss.backward();
  const at::Tensor together = gradients(*policy);

  double sum = 0;
  at::Tensor apart = at::zeros_like(together);
  for (const bool is_arm : {true, false}) {
    const auto dataset = alone(is_arm);
    const auto own = load(is_arm ? "arm" : "crane", PolicyUse::kTraining);
    const SampleSpec spec = sample_for(own->spec(), dataset->info());
    for (std::int64_t i = 0; i < std::ssize(frames); ++i) {
      if ((frames[i] < 18) != is_arm) continue;
      Batch one = dataset->read(std::vector{frames[i] % 18}, spec);
      one.tensors.erase(kActionIsPad);
      streams = sample_streams(1, "test", i, 1);
      const at::Tensor part = own->loss(one, streams) / batch.size();
      part.backward();
      sum += part.item<double>();
    }
    apart += gradients(*own);

    // The arm's actions lie around 10, and the crane's around 500.
    const at::Tensor actions =
        load(is_arm ? "arm" : "crane", PolicyUse::kInference)
            ->predict(dataset->read(std::vector<std::int64_t>{0}, spec), streams);
    EXPECT_EQ(actions.size(2), is_arm ? 2 : 4);
    EXPECT_NEAR(actions.mean().item<double>(), is_arm ? 10 : 500, 6);
  }
  EXPECT_NEAR(loss.item<double>(), sum, 1e-5 * sum);
  EXPECT_LT(sum, 20);
  EXPECT_LT((together - apart).norm().item<double>(), 1e-4 * apart.norm().item<double>());
}

INSTANTIATE_TEST_SUITE_P(
    Policies, MixedBatch,
    ::testing::Values(
        MixedCase{"pi05", {"--policy.noise_draws=2"}},
        MixedCase{"pi05", {"--policy.empty_cameras=1"}, false},
        MixedCase{"pi05", {"--policy.freeze_vision_encoder=true"}},
        MixedCase{"smolvla", {"--policy.train_expert_only=true"}},
        MixedCase{"smolvla",
                  {"--policy.empty_cameras=1", "--policy.add_image_special_tokens=true",
                   "--policy.tokenizer=" + fixture("smolvla/smolvlm/tokenizer.json").string()},
                  false}));

TEST_F(MixtureTraining, ResumesExactlyAfterTheDataHasMovedAndMeasuresEachDataset) {
  const Flags common{"--dataset.weights=[1,3]", "--dataset.eval_split=0.3", "--steps=4",
                     "--save_freq=2"};
  ASSERT_EQ(run(flags("pi05", "straight", common)), 0);
  const Json last = read_json_lines(folder_ / "straight/metrics.jsonl").back();
  EXPECT_NEAR(
      last["eval_loss"].get<double>(),
      (last["eval_loss/arm"].get<double>() + (3 * last["eval_loss/crane"].get<double>())) / 4,
      1e-5);

  const fs::path config =
      folder_ / "straight/checkpoints/000002/pretrained_model/train_config.json";
  EXPECT_EQ(read_json(config)["dataset"]["root"], arm_.string());
  const auto resumes_to_the_same = [&](const char* output, const Flags& more) {
    Flags words{"train", "--resume=true", fmt::format("--config_path={}", config),
                fmt::format("--output_dir={}", folder_ / output)};
    words.insert(words.end(), more.begin(), more.end());
    return run(words) == 0 && read_file(saved(output) / "model.safetensors") ==
                                  read_file(saved("straight") / "model.safetensors");
  };
  EXPECT_TRUE(resumes_to_the_same("resumed", {}));
  EXPECT_FALSE(resumes_to_the_same("reweighted", {"--dataset.weights=[3,1]"}));
  fs::rename(crane_, folder_ / "moved");
  EXPECT_TRUE(resumes_to_the_same(
      "moved_run", {"--dataset.root=" + Json::array({arm_, folder_ / "moved"}).dump()}));

  (void)plan_policy({.path = saved("resumed")}, {});
  EXPECT_TRUE(
      contains(log_.warnings.back(), {"robots arm, crane", "acts as arm", "--policy.unnorm_key"}));
}

TEST_F(MixtureTraining, TwoRanksSeeTheSameStreamAsOne) {
  const Flags common{"--steps=3", "--global_batch_size=5", "--dataset.eval_split=0.3",
                     "--save_checkpoint=false"};
  ASSERT_EQ(run(flags("smolvla", "one", common)), 0);
  Flags shared = flags("smolvla", "two", common);
  shared.insert(shared.end(), {"--nproc=2", "--parallel=fsdp"});
  const Finished two = run_sinew(shared);
  ASSERT_EQ(two.status, 0) << two.err;
  const Json expected = read_json_lines(folder_ / "one/metrics.jsonl").back();
  const Json actual = read_json_lines(folder_ / "two/metrics.jsonl").back();
  for (const char* key : {"loss", "grad_norm", "eval_loss/arm", "eval_loss/crane"}) {
    EXPECT_NEAR(actual[key].get<double>(), expected[key].get<double>(),
                1e-3 * expected[key].get<double>())
        << key;
  }
}

TEST_F(MixtureTraining, ActAndDiffusionTakeOneRobotsDatasetsAndRefuseOthersWithARemedy) {
  const auto refusal = [&](const std::string& type) {
    EXPECT_NE(run(flags(type, "refused", {})), 0);
    return log_.warnings.back();
  };
  const Features vectors{{kState, "float32", {3}}, {kAction, "float32", {2}}};
  const auto with_cameras = [&](const char* name, Features features) {
    features.insert(features.end(), vectors.begin(), vectors.end());
    return Json{{{"root", arm_}}, {{"root", record_robot(folder_ / name, "arm", features, 12)}}};
  };
  EXPECT_TRUE(contains(refusal("act"), {"one robot", "arm, crane", "pi05 or smolvla"}));
  EXPECT_TRUE(contains(refusal("diffusion"), {"one robot"}));
  entries_ = with_cameras("fewer", {{kTop, "image", {6, 10, 3}}});
  EXPECT_TRUE(
      contains(refusal("act"), {"fewer lacks the camera", kWrist, "--policy.input_features"}));
  entries_ = with_cameras("larger", {{kTop, "image", {6, 10, 3}}, {kWrist, "image", {9, 9, 3}}});
  EXPECT_TRUE(contains(refusal("act"), {"[9, 9, 3] in the dataset larger"}));
  EXPECT_FALSE(fs::exists(folder_ / "refused"));

  entries_ = {{{"root", arm_}}, {{"root", record_arm(folder_ / "second", 30)}}};
  EXPECT_EQ(run(flags("act", "act", {"--steps=1"})), 0) << log_.warnings.back();
  EXPECT_FALSE(fs::exists(saved("act") / "policy_robots.json"));
  EXPECT_EQ(run(flags("diffusion", "diffusion",
                      {"--steps=1", "--policy.resize_shape=[32,32]",
                       "--policy.drop_n_last_frames=1", "--save_checkpoint=false"})),
            0)
      << log_.warnings.back();
}

}  // namespace
}  // namespace sinew::test
