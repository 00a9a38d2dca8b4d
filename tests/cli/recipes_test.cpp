#include <set>

#include "bench/workload.h"
#include "cli/train_options.h"
#include "support/support.h"

namespace sinew::test {
namespace {

TEST(Recipes, ParseWithoutAWarningAndDescribeAPolicy) {
  const TemporaryFolder folder;
  std::set<std::string> pairs;
  for (const fs::directory_entry& file : fs::directory_iterator(fixture("../../recipes"))) {
    if (file.path().extension() != ".yaml") continue;
    SCOPED_TRACE(file.path().filename().string());
    const CapturedLog log;
    const std::vector<std::string> flags{fmt::format("--config_path={}", file.path()),
                                         fmt::format("--output_dir={}", folder / "run")};
    const TrainOptions options = parse_train_options(flags).value_or(TrainOptions{});
    EXPECT_EQ(options.job_name, file.path().stem());
    pairs.insert(fmt::format("{} {}", options.policy.type, options.env.type));
    // ppo_test.cpp runs those.
    if (options.is_ppo()) continue;
    EXPECT_GT(options.global_batch_size, 0) << "it must not change with the number of ranks";

    // A type's own settings are read only when it is planned. Nothing may be downloaded here.
    PolicyOptions policy = options.policy;
    policy.pretrained_path.clear();
    policy.peft = {};
    policy.settings.erase("load_vlm_weights");
    EXPECT_EQ(make_workload({.policy = policy}, PolicyUse::kTraining).plan->spec().type,
              options.policy.type);
    EXPECT_EQ(log.warnings, std::vector<std::string>{});
  }
  EXPECT_EQ(pairs,
            (std::set<std::string>{"act aloha", "diffusion pusht", "mlp hover", "mlp tabletop",
                                   "openvla ", "openvla libero", "pi05 libero", "smolvla libero"}));
}

}  // namespace
}  // namespace sinew::test
