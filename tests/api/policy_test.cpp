#include <csignal>
#include <future>
#include <limits>

#include "api/predicted.h"
#include "api/sinew.h"
#include "base/system.h"
#include "support/tiny_act.h"
#include "support/tiny_diffusion.h"

namespace sinew::test {
namespace {

/// A made-up moment, in both forms.
struct Moment {
  v1::Observation observation;
  Batch row{.task = {"pick up the cube"}};
};

Moment moment_for(const v1::Policy& policy, int step) {
  Moment moment;
  moment.observation.set_instruction(moment.row.task[0]);
  for (const v1::Feature& camera : policy.cameras()) {
    const at::Tensor values = formula_values(fmt::format("{}{}", camera.name, step), camera.shape);
    const at::Tensor picture = (values * 127 + 128).to(at::kByte).contiguous();
    moment.observation.set_picture(camera.name, picture.const_data_ptr<std::uint8_t>(),
                                   static_cast<int>(camera.shape[0]),
                                   static_cast<int>(camera.shape[1]));
    moment.row.tensors[camera.name] = picture.unsqueeze(0);
  }
  for (const v1::Feature& vector : policy.vectors()) {
    const at::Tensor values = formula_values(fmt::format("{}{}", vector.name, step), vector.shape);
    const auto* first = values.const_data_ptr<float>();
    moment.observation.set_values(vector.name, {first, first + values.numel()});
    moment.row.tensors[vector.name] = values.unsqueeze(0);
  }
  return moment;
}

at::Tensor as_tensor(const std::vector<v1::Action>& chunk) {
  std::vector<at::Tensor> rows;
  rows.reserve(chunk.size());
  for (const v1::Action& action : chunk) rows.push_back(at::tensor(action));
  return at::stack(rows);
}

::testing::AssertionResult throws(const std::function<void()>& call,
                                  std::initializer_list<std::string_view> parts) {
  try {
    call();
  } catch (const v1::Error& error) {
    return contains(error.what(), parts);
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

class Embedded : public ::testing::Test {
 protected:
  TinyCheckpoint checkpoint_;
  v1::Policy policy_{checkpoint_.path()};
  Moment now_ = moment_for(policy_, 0);
};

TEST_F(Embedded, SaysWhatItTakesAndGives) {
  EXPECT_EQ(v1::version(), version());
  EXPECT_EQ(policy_.type(), "pi05");
  EXPECT_EQ(policy_.cameras().size(), 3);
  EXPECT_EQ(policy_.cameras().at(1).name, "observation.images.side");
  EXPECT_EQ(policy_.cameras().at(1).shape, (std::vector<std::int64_t>{12, 12, 3}));
  ASSERT_EQ(policy_.vectors().size(), 1);
  EXPECT_EQ(policy_.vectors()[0].shape, std::vector<std::int64_t>{7});
  EXPECT_EQ(policy_.action().shape, std::vector<std::int64_t>{5});
  EXPECT_TRUE(policy_.reads_instruction());
  EXPECT_EQ(policy_.chunk_size(), 6);
  EXPECT_EQ(policy_.action_steps(), 3);
}

TEST_F(Embedded, GivesTheChunksOfPredictOnAnyThread) {
  policy_.seed(7);
  const std::vector<v1::Action> first = policy_.predict(now_.observation);
  const auto second = std::async([&] { return policy_.predict(now_.observation); }).get();
  EXPECT_NE(first, second);
  EXPECT_TRUE(close(as_tensor(second), predicted(checkpoint_.path(), now_.row, 8), 0));
  EXPECT_EQ(v1::Policy(checkpoint_.path(), {"--seed=7"}).predict(now_.observation), first);
}

TEST_F(Embedded, PredictsAgainWhenTheChunkIsUsedUpOrTheEpisodeEnds) {
  std::vector<v1::Action> expected;
  for (const int step : {0, 3, 4}) {
    const auto chunk = policy_.predict(moment_for(policy_, step).observation);
    expected.insert(expected.end(), chunk.begin(), chunk.begin() + (step == 0 ? 3 : 1));
  }
  policy_.seed(1000);
  for (int step = 0; step < 5; ++step) {
    if (step == 4) policy_.reset();
    EXPECT_EQ(policy_.next_action(moment_for(policy_, step).observation), expected[step]) << step;
  }
}

TEST_F(Embedded, AContinuedChunkStartsNearerToTheLastOne) {
  const at::Tensor last = as_tensor(policy_.predict(now_.observation));
  const at::Tensor continued = as_tensor(policy_.continue_chunk(now_.observation, 2, 2));
  policy_.seed(1001);
  const at::Tensor fresh = as_tensor(policy_.predict(now_.observation));
  const auto gap = [&](const at::Tensor& chunk) {
    return (chunk.slice(0, 0, 2) - last.slice(0, 2, 4)).norm().item<float>();
  };
  EXPECT_LT(gap(continued), gap(fresh) / 2);
  EXPECT_TRUE(throws([&] { policy_.continue_chunk(now_.observation, -1, 0); }, {"executed_steps"}));
}

TEST_F(Embedded, RefusesABadObservationAtAnyStepAndGoesOn) {
  const std::vector<v1::Action> chunk = policy_.predict(now_.observation);
  policy_.seed(1000);
  for (int step = 0; step < 2; ++step) {
    v1::Observation bad = now_.observation;
    bad.set_values(kState, {1, 2});
    EXPECT_TRUE(throws([&] { policy_.next_action(bad); }, {kState, "7"}));
    bad.set_values(kState, std::vector(7, std::numeric_limits<float>::quiet_NaN()));
    EXPECT_TRUE(throws([&] { policy_.next_action(bad); }, {kState, "NaN"}));
    EXPECT_EQ(policy_.next_action(now_.observation), chunk[step]);
  }
  EXPECT_TRUE(throws([&] { policy_.next_action({}); }, {"set_instruction"}));
  const std::uint8_t pixel = 0;
  EXPECT_TRUE(throws([&] { now_.observation.set_picture("top", nullptr, 1, 1); }, {"top", "null"}));
  EXPECT_TRUE(throws([&] { now_.observation.set_picture("top", &pixel, 1, -1); }, {"top", "-1"}));
}

TEST_F(Embedded, RefusesBadFlagsAndThoseThatAnotherPolicyContradicts) {
  const auto load = [&](const std::string& flag) {
    return [this, flag] { v1::Policy(checkpoint_.path(), {flag}); };
  };
  EXPECT_TRUE(throws(load("--thread=1"), {"--threads"}));
  EXPECT_TRUE(throws(load("--policy.path=other"), {"first argument"}));
  EXPECT_TRUE(throws(load("--precision=int8"), {"--precision", "whole process"}));
  EXPECT_TRUE(throws([&] { v1::Policy{checkpoint_.path() / "absent"}; }, {"absent"}));
  {
    const v1::Policy last = std::move(policy_);
  }
  EXPECT_NO_THROW(load("--precision=int8")());
}

TEST_F(Embedded, LeavesSignalsAloneAndHandsOverItsLog) {
  std::string warnings;
  v1::set_log_handler([&](v1::LogLevel level, const std::string& message) {
    if (level == v1::LogLevel::kWarning) warnings += message;
  });
  v1::Policy(checkpoint_.path(), {"--policy.compile_model=true"}).predict(now_.observation);
  v1::set_log_handler({});
  EXPECT_TRUE(contains(warnings, {"compile_model"}));
  for (const int number : {SIGINT, SIGTERM, SIGSEGV, SIGPIPE}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << number;
  }
}

TEST(EmbeddedEpisode, AHistoryHoldsTheStepsBetweenPredictions) {
  const fs::path path = DiffusionCase::named("old").path();
  v1::Policy policy(path);
  const int steps = policy.action_steps();
  ASSERT_GT(steps, 1);
  v1::Action action;
  for (int step = 0; step <= steps; ++step) {
    action = policy.next_action(moment_for(policy, step).observation);
  }
  Batch frames = moment_for(policy, steps).row;
  for (auto& [name, tensor] : frames.tensors) {
    tensor = at::stack({moment_for(policy, steps - 1).row.at(name), tensor}, 1);
  }
  EXPECT_TRUE(close(at::tensor(action), predicted(path, frames, 1001)[0], 0));
}

TEST(EmbeddedEpisode, AnEnsembleAveragesThePredictionsForEachStep) {
  v1::Policy plain(act_checkpoint("cameras"));
  v1::Policy averaging(act_checkpoint("cameras"),
                       {"--policy.temporal_ensemble_coeff=0", "--policy.n_action_steps=1"});
  const Moment first = moment_for(plain, 0);
  const Moment second = moment_for(plain, 1);
  const at::Tensor sum = at::tensor(plain.predict(first.observation)[1]) +
                         at::tensor(plain.predict(second.observation)[0]);
  averaging.next_action(first.observation);
  EXPECT_TRUE(close(at::tensor(averaging.next_action(second.observation)), sum / 2, 1e-5));
}

}  // namespace
}  // namespace sinew::test
