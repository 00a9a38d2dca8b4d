// An evaluation through Sinew's own server against the same one in this process.

#include <ATen/ATen.h>

#include <map>
#include <thread>

#include "device/runtime.h"
#include "eval/counting.h"
#include "eval/remote_policy.h"
#include "eval/rollout.h"
#include "policies/registry.h"
#include "serve/server.h"
#include "support/support.h"

namespace sinew::test {
namespace {

constexpr const char* kServedCamera = "observation.images.front";

/// Notes every action that an episode executes.
class ActionLog final : public EpisodeWatcher {
 public:
  explicit ActionLog(std::vector<float>& all) : all_(&all) {}
  void before_step(RunningEpisode& /*episode*/, std::vector<float>& action) override {
    own_.insert(own_.end(), action.begin(), action.end());
  }
  void finish(RunningEpisode& /*episode*/) override {}
  void commit() override { all_->insert(all_->end(), own_.begin(), own_.end()); }

 private:
  std::vector<float>* all_;
  std::vector<float> own_;
};

class RemoteEquality : public ::testing::Test {
 protected:
  RemoteEquality() {
    start_runtime({.threads = 1, .precision = "fp32"});
    simulator_.declared.action.shape = {3};
    simulator_.declared.last_action_closes_gripper = true;
  }

  /// A tiny one with random weights.
  std::unique_ptr<Policy> new_policy(const std::string& type, Json settings,
                                     const std::optional<RenameMap>& rename_map = {}) const {
    TrainingData data{.features = simulator_.spec().observations, .tasks = {"count"}};
    data.features.push_back(simulator_.spec().action);
    for (const Feature& feature : data.features) {
      const std::size_t size = feature.is_camera() ? 3 : feature.value_count();
      for (const auto& [name, value] : std::map<std::string, double>{
               {"min", 0}, {"q01", 0}, {"mean", 0.5}, {"std", 0.5}, {"q99", 1}, {"max", 1}}) {
        data.statistics[feature.name][name] = std::vector(size, value);
      }
    }
    PolicyOptions options{.type = type, .device = "cpu", .settings = std::move(settings)};
    if (type != "mlp") options.size = "tiny";
    return plan_policy(options, rename_map, data)->build(PolicyUse::kInference, 3);
  }

  [[nodiscard]] at::Tensor actions_of(Actor actor, std::int64_t batch_size) const {
    std::vector<float> actions;
    roll_out(simulator_, actor,
             {.n_episodes = 3,
              .batch_size = batch_size,
              .start =
                  [](std::int64_t i) {
                    return EpisodeStart{.episode = i, .seed = static_cast<std::uint64_t>(i + 2)};
                  },
              .watch = [&](const EpisodeStart&) { return std::make_unique<ActionLog>(actions); },
              .overlap = actor.remote != nullptr && batch_size > 1});
    return at::tensor(actions).view({-1, 3});
  }

  /// Returns the actions. A batch may change their rounding, so the server predicts one at a time.
  at::Tensor expect_equal(Policy& policy, const RenameMap& keys = {}, double tolerance = 0) const {
    Server server({.port = 0, .batch_size = 1});
    server.listen();
    std::vector<at::Tensor> remote;
    {
      const std::jthread serving([&](const std::stop_token& stop) {
        server.run(policy, [&] { return stop.stop_requested(); });
      });
      const RemotePolicy served(PolicyServer::reach({.url = server.url()}), simulator_.spec(), keys,
                                {});
      remote = {actions_of(served, 1), actions_of(served, 2)};
    }
    const at::Tensor local = actions_of(&policy, 1);
    EXPECT_EQ(local.size(0), 14);
    for (const at::Tensor& actions : remote) EXPECT_TRUE(close(actions, local, tolerance));
    return local;
  }

  CapturedLog log_;
  Counting simulator_;
};

TEST_F(RemoteEquality, Pi05DrawsTheSameNoise) {
  const at::Tensor actions = expect_equal(*new_policy("pi05", Json::object()));
  // Episodes 0 and 2 begin with the same observation and instruction.
  EXPECT_FALSE(close(actions[0], actions[9], 1e-3));
}

// Here it computes only the rows that are executed, and there all of them.
TEST_F(RemoteEquality, SmolVlaDiffersOnlyByRounding) {
  expect_equal(*new_policy("smolvla", Json::object()), {}, 1e-6);
}

TEST_F(RemoteEquality, DiffusionSeesTheSameHistory) {
  const auto policy = new_policy("diffusion", {{"n_action_steps", 3}, {"num_inference_steps", 2}});
  ASSERT_GT(policy->spec().history_steps, 1);
  expect_equal(*policy);
}

TEST_F(RemoteEquality, ActIsEnsembledOnceAndWithinEachEpisode) {
  expect_equal(*new_policy("act", {{"n_action_steps", 1}, {"temporal_ensemble_coeff", 0.1}}));
}

TEST_F(RemoteEquality, OpenVlaHasItsGripperConvertedOnce) {
  const auto policy = new_policy("openvla", {{"gripper_is_openness", true}});
  EXPECT_TRUE(expect_equal(*policy).select(1, 2).abs().eq(1).all().item<bool>());
}

TEST_F(RemoteEquality, AnMlpIsAskedAtEveryStep) {
  expect_equal(*new_policy("mlp", Json::object()));
}

TEST_F(RemoteEquality, ACameraMayBeRenamedOnEitherSide) {
  const RenameMap renaming{{kCountingCamera, kServedCamera}};
  const auto policy = new_policy("pi05", Json::object(), renaming);
  expect_equal(*policy);
  expect_equal(*policy, renaming);
}

}  // namespace
}  // namespace sinew::test
