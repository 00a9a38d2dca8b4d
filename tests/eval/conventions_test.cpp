#include "eval/conventions.h"

#include <cmath>

#include "eval/counting.h"
#include "eval/evaluate.h"
#include "support/support.h"

namespace sinew::test {
namespace {

TEST(Conventions, OpennessBecomesACommandToClose) {
  for (const auto& [openness, command] :
       {std::pair{0.0F, 1.0F}, {0.49F, 1}, {0.5F, 0}, {0.51F, -1}, {1.2F, -1}}) {
    std::vector action{0.25F, openness};
    convert_gripper(action);
    EXPECT_EQ(action, (std::vector{0.25F, command}));
  }
  std::vector action{NAN};
  convert_gripper(action);
  EXPECT_TRUE(std::isnan(action[0]));
}

TEST(Conventions, TheGripperIsConvertedOnlyWhereBothSidesCallForIt) {
  const CapturedLog log;
  for (const bool gives_openness : {false, true}) {
    for (const bool takes_command : {false, true}) {
      Counting simulator;
      simulator.declared.last_action_closes_gripper = takes_command;
      CountingPolicy policy;
      policy.declared.gripper_is_openness = gives_openness;
      policy.declared.unnorm_key = "counts";
      // Three steps, which are paid their actions.
      const EvalResults results =
          evaluate(simulator, &policy, {.eval = {.n_episodes = 1}, .seed = 1});
      const bool converts = gives_openness && takes_command;
      EXPECT_EQ(results.episodes.at(0).sum_reward, converts ? -3 : 1 + 2 + 3);
      EXPECT_EQ(results.protocol["policy"]["gripper_converted"], converts);
    }
  }
}

}  // namespace
}  // namespace sinew::test
