#include "eval/outcome_figures.h"

#include "eval/counting.h"
#include "eval/evaluate.h"
#include "support/support.h"

namespace sinew {
namespace {

EpisodeResult flight(int reached, const Json& seconds, bool crashed) {
  return {.task_group = "hover",
          .outcome = {
              {"targets_reached", reached}, {"crashed", crashed}, {"time_to_target_s", seconds}}};
}

TEST(OutcomeFigures, StandAtEveryLevelAndWeighTimeByTargets) {
  const test::TemporaryFolder folder;
  const EvalResults results{.episodes = {flight(9, 1.0, false), flight(1, 6.0, false),
                                         flight(0, nullptr, true), flight(0, nullptr, false)}};
  write_results(folder.path(), results);
  const Json info = read_json(folder / "eval_info.json");
  const Json details = read_json(folder / "eval_details.json");
  for (const Json& level : {info["overall"], info["per_group"]["hover"], details["overall"],
                            details["per_group"][0], details["per_task"][0]}) {
    EXPECT_EQ(level.at("avg_targets_reached"), 2.5);
    EXPECT_EQ(level.at("pc_crash"), 25);
    EXPECT_EQ(level.at("avg_time_to_target_s"), 1.5);
  }
  const Json& columns = info["per_task"][0]["metrics"];
  EXPECT_EQ(dump_json(columns.at("targets_reached")), dump_json({9, 1, 0, 0}));
  EXPECT_EQ(dump_json(columns.at("crashed")), dump_json({false, false, true, false}));
  EXPECT_TRUE(test::contains(format_results(results),
                             {"Targets reached: 2.5. Time to target: 1.50 s. Crash rate: 25.0%."}));
}

TEST(OutcomeFigures, AreAbsentWhereNoEpisodeHasAValue) {
  const std::map<std::string, double> stalled{{"avg_targets_reached", 0}, {"pc_crash", 0}};
  EXPECT_EQ(score(std::array{flight(0, nullptr, false)}).figures, stalled);
  EXPECT_TRUE(score({}).figures.empty());
  for (const Json& outcome : {Json(), Json("crashed"), Json{{"crashed", "yes"}}}) {
    EXPECT_TRUE(score(std::array{EpisodeResult{.outcome = outcome}}).figures.empty());
  }
}

TEST(OutcomeFigures, OnlyTheFirstEpisodesKeepTheirPaths) {
  test::Counting simulator;
  simulator.more_outcome =
      parse_json(R"({"path": [[0, 0, 1]], "targets": [], "crashed": true})", "");
  const EvalResults results =
      evaluate(simulator, nullptr, {.eval = {.n_episodes = kEpisodesWithPaths + 3}});
  for (const EpisodeResult& episode : results.episodes) {
    EXPECT_EQ(episode.outcome.contains("path"), episode.episode < kEpisodesWithPaths);
    EXPECT_EQ(episode.outcome.contains("targets"), episode.episode < kEpisodesWithPaths);
  }
  EXPECT_EQ(score(results.episodes).figures.at("pc_crash"), 100);
}

}  // namespace
}  // namespace sinew
