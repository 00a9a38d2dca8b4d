#include "eval/replay.h"

#include <gtest/gtest.h>

#include <cmath>

#include "eval/counting.h"
#include "formats/safetensors.h"
#include "support/support.h"

namespace sinew {
namespace {

class ReplayTest : public ::testing::Test {
 protected:
  test::Counting simulator_;
  test::CapturedLog log_;
  at::Tensor actions_ = at::arange(10, 18, at::kFloat).view({8, 1});
};

TEST_F(ReplayTest, StartsAsTheEvaluationEpisodeAndStopsWhereItEnds) {
  const Batch played = replay(simulator_, actions_, {.seed = 30, .episode = 1});
  EXPECT_TRUE(played.at(kState).equal(at::arange(4, at::kFloat).view({4, 1})));
  EXPECT_EQ(played.at(test::kCountingCamera).size(0), 4);
  EXPECT_TRUE(played.at("reward").equal(at::arange(10, 13, at::kFloat)));
  EXPECT_TRUE(played.at("success").equal(at::arange(3) == 2));
  EXPECT_EQ(played.task, std::vector<std::string>{"count <b>again</b>"});
}

TEST_F(ReplayTest, TheTaskCanBeChosen) {
  simulator_.declared.tasks = {{"near", 0, 9}, {"near", 3, 9}, {"far", 3, 2}};
  const auto steps = [&](const ReplayOptions& options) {
    return replay(simulator_, actions_, options).at("reward").size(0);
  };
  EXPECT_EQ(steps({.seed = 1}), 3);
  EXPECT_EQ(steps({.seed = 1, .task_id = 3}), 6);
  EXPECT_EQ(steps({.seed = 1, .task_group = "far", .task_id = 3}), 2);
  EXPECT_TRUE(test::fails_with([&] { steps({.task_id = 1}); }, {"near 0, near 3, far 3"}));
}

TEST_F(ReplayTest, AFaultEndsItBeforeThatStep) {
  simulator_.on_step = [](auto, std::int64_t steps, StepResult& step) {
    if (steps == 2) step.fault = "it diverged";
  };
  const Batch played = replay(simulator_, actions_, {.seed = 3});
  EXPECT_EQ(played.at("reward").size(0), 1);
  EXPECT_EQ(played.at(kState).size(0), 2);
  EXPECT_TRUE(test::contains(log_.warnings.at(0), {"it diverged"}));
}

TEST_F(ReplayTest, NoActionsGiveTheStart) {
  const Batch played = replay(simulator_, actions_.narrow(0, 0, 0), {});
  EXPECT_EQ(played.at(kState).size(0), 1);
  EXPECT_EQ(played.at("reward").size(0), 0);
}

TEST_F(ReplayTest, OnlyThePicturesAskedForAreDrawn) {
  using Steps = std::vector<std::int64_t>;
  EXPECT_FALSE(replay(simulator_, actions_, {.images = Steps{}}).contains(test::kCountingCamera));
  const Batch played = replay(simulator_, actions_, {.seed = 1, .images = Steps{3, 1, 8}});
  EXPECT_TRUE(played.at(test::kCountingCamera).amax({1, 2, 3}).equal(at::tensor({120, 40})));
  EXPECT_EQ(simulator_.pictures_drawn, 2);
  EXPECT_TRUE(test::fails_with([&] { replay(simulator_, actions_, {.images = Steps{9}}); },
                               {"--images", "0 to 8"}));
}

TEST_F(ReplayTest, BadActionFilesAreRefusedByName) {
  const test::TemporaryFolder folder;
  const auto read = [&](const NamedTensors& tensors) {
    write_safetensors(folder / "in.safetensors", tensors);
    return read_actions(folder / "in.safetensors", simulator_.spec());
  };
  EXPECT_TRUE(test::close(read({{kAction, actions_.to(at::kDouble)}}), actions_, 0));
  EXPECT_TRUE(test::fails_with([&] { read({{"actions", actions_}}); }, {"in.safe", "`action`"}));
  EXPECT_TRUE(test::fails_with([&] { read({{kAction, actions_.t()}}); }, {"[1, 8]", "[T, 1]"}));
  actions_[5] = std::nan("");
  EXPECT_TRUE(test::fails_with([&] { read({{kAction, actions_}}); }, {"in.safe", "row 5"}));
}

}  // namespace
}  // namespace sinew
