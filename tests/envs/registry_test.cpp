#include "envs/registry.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "support/support.h"

namespace sinew {
namespace {

::testing::AssertionResult env_flags_fail(const std::vector<std::string>& flags,
                                          std::initializer_list<std::string_view> parts) {
  EnvOptions env;
  Options options;
  options.group("env", env);
  options.parse(flags);
  return test::fails_with([&] { make_simulator(env); }, parts);
}

TEST(EnvRegistry, NamesTheSimulatorsThatExist) {
  EXPECT_TRUE(env_flags_fail({}, {"--env.type", "tabletop"}));
  EXPECT_TRUE(env_flags_fail({"--env.type=xarm", "--env.task=lift"}, {"xarm", "tabletop"}));
}

TEST(EnvRegistry, RefusesFlagsThatItCannotHonour) {
  const std::string type = "--env.type=tabletop";
  EXPECT_TRUE(env_flags_fail({type, "--env.episode_lenght=5"}, {"--env.episode_length?"}));
  EXPECT_TRUE(env_flags_fail({type, "--env.observation_width=0"}, {"--env.observation_width"}));
  EXPECT_TRUE(env_flags_fail({type, "--env.fps=30"}, {"--env.fps", "10 actions"}));
  EXPECT_TRUE(env_flags_fail({type, "--env.obs_type=pixels"}, {"--env.obs_type"}));
}

TEST(EnvRegistry, HelpListsEachTypesFlags) {
  EXPECT_TRUE(test::contains(env_settings_help(), {"tabletop", "--env.swap_instruction"}));
}

}  // namespace
}  // namespace sinew
