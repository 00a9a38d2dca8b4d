#include <gtest/gtest.h>

#include "base/error.h"
#include "fuzz/mutation.h"
#include "support/support.h"

namespace sinew::fuzz {
namespace {

class Fuzzing : public ::testing::TestWithParam<const Target*> {
 protected:
  static ::testing::AssertionResult survives(std::string_view input) {
    try {
      GetParam()->run(input);
    } catch (const Error&) {
      return ::testing::AssertionSuccess();
    } catch (const std::exception& error) {
      return ::testing::AssertionFailure() << error.what();
    }
    return ::testing::AssertionSuccess();
  }

  test::CapturedLog log_;
};

TEST_P(Fuzzing, SeedsAreAcceptedAndTheirMutationsSurvived) {
  const Target& target = *GetParam();
  Random random(0, target.name);
  const auto change_a_byte = [&](std::string& bytes) {
    if (!bytes.empty()) bytes[random.below(std::ssize(bytes))] = static_cast<char>(random.bits());
  };
  const Inputs seeds = target.seeds();
  ASSERT_FALSE(seeds.empty());
  for (const std::string& seed : seeds) EXPECT_NO_THROW(target.run(seed));
  for (std::size_t trial = 0; trial < 20; ++trial) {
    const std::string& seed = seeds[trial % seeds.size()];
    EXPECT_TRUE(survives(mutated(seed, target, random, change_a_byte))) << trial;
  }
}

TEST_P(Fuzzing, FindingsStayFixed) {
  std::error_code absent;
  for (const fs::path& file :
       fs::directory_iterator(test::fixture("fuzz") / GetParam()->name, absent)) {
    EXPECT_TRUE(survives(read_file(file))) << file;
  }
}

std::vector<const Target*> each_target() {
  std::vector<const Target*> targets;
  for (const Target& target : all_targets()) targets.push_back(&target);
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Targets, Fuzzing, ::testing::ValuesIn(each_target()),
                         [](const auto& test) { return std::string(test.param->name); });

}  // namespace
}  // namespace sinew::fuzz
