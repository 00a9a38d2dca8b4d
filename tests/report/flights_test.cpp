#include <array>

#include "eval/results.h"
#include "report/pairing.h"
#include "report/report.h"
#include "support/support.h"

namespace sinew {
namespace {

void write_ppo_metrics(const fs::path& folder) {
  std::string lines;
  for (int step = 1; step <= 3; ++step) {
    lines += dump_json({{"step", step},
                        {"loss", 0.5},
                        {"surrogate_loss", -0.01},
                        {"kl", 0.01},
                        {"data_s", 0.1},
                        {"samples_per_s", 654321},
                        {"episode_reward", step - 1.5},
                        {"targets_reached", step},
                        {"crashes", 1.0 / step}}) +
             "\n";
  }
  write_file(folder / "metrics.jsonl", lines, Durability::kProcess);
  write_file(folder / "speedups.json", R"({"speedups": {"prefetch":
      {"applied": false, "exactness": "bit-exact", "reason": "no dataset is read"}}})",
             Durability::kProcess);
}

/// Episode I reaches `fewest + I % 2` targets, and the first crashes.
EvalResults flights(int count, int fewest) {
  EvalResults results{.protocol = {{"seed", 1}}};
  for (int i = 0; i < count; ++i) {
    results.episodes.push_back({.task_group = "hover",
                                .episode = i,
                                .success = i > 0,
                                .outcome = {{"targets_reached", fewest + (i % 2)},
                                            {"crashed", i == 0},
                                            {"time_to_target_s", 0.75}}});
  }
  return results;
}

std::string page_with_path(std::string_view path) {
  const test::TemporaryFolder folder;
  write_ppo_metrics(folder / "train");
  EvalResults results = flights(4, 1);
  results.episodes[0].outcome["path"] = parse_json(path, "");
  results.episodes[0].outcome["targets"] = parse_json("[[1, 0, 1], [0, 1, 1]]", "");
  write_results(folder / "eval", results);
  return render_report(std::array{folder.path()});
}

TEST(FlightReport, ShowsRewardScoresAndPaths) {
  const std::string page = page_with_path("[[0, 0, 1], [1, 0, 1], [1, 1, 0]]");
  EXPECT_TRUE(
      test::contains(page, {"Targets reached<strong>1.5<", "<strong>0.75 s<", "<strong>0.654 M<",
                            "Crash rate<strong>25.0%", "<b>Episode reward", "<b>KL divergence",
                            "<b>Share of episodes that crash"}));
  // The map has 96 units to a metre, with y upwards.
  EXPECT_TRUE(test::contains(
      page, {R"(points="120.0,120.0 216.0,120.0 216.0,24.0 ")",
             R"(target"><circle cx="216.0" cy="120.0")",
             R"(target open"><circle cx="120.0" cy="24.0")", R"(class="crash" d="M216.0 24.0)"}));
  for (const char* word : {"dataset", "for data", "epoch", "Training loss", "<b>Loss", "path: "}) {
    EXPECT_EQ(page.find(word), std::string::npos) << word;
  }
}

TEST(FlightReport, LeavesOutAPathThatIsNone) {
  for (const char* path :
       {"7", "[]", "[[0, 0, 1]]", "[[0, 0], [1, 1]]", "[[0, 0, 1], [null, 0, 1]]",
        "[[0, 0, 1], [1e300, 0, 1]]", R"({"x": "y"})"}) {
    EXPECT_EQ(page_with_path(path).find("Flight paths"), std::string::npos) << path;
  }
}

TEST(FlightReport, ComparesTargetsStartByStart) {
  const test::TemporaryFolder folder;
  write_results(folder / "a", flights(40, 3));
  write_results(folder / "b", flights(40, 5));
  EXPECT_TRUE(test::contains(render_report(std::array{folder / "a", folder / "b"}),
                             {"<strong>3.5<", "<strong>5.5<", "<strong>+2<", "B is ahead"}));

  // Gains of 0, 0, 0 and 4 have a mean of 1 and a standard error of 1.
  const EvalResults first = flights(4, 0);
  EvalResults second = first;
  second.episodes[3].outcome["targets_reached"] = 5;
  const auto means = report::paired_means(report::pair_episodes(first, second), kTargetsReached);
  EXPECT_DOUBLE_EQ(means.value().second - means.value().first, 1);
  EXPECT_DOUBLE_EQ(means.value().margin, 1.96);
}

}  // namespace
}  // namespace sinew
