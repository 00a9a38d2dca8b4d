#include <csignal>
#include <optional>
#include <thread>

#include "base/interrupt.h"
#include "eval/counting.h"
#include "eval/evaluate.h"
#include "eval/journal.h"
#include "parallel/world.h"
#include "support/ranks.h"

namespace sinew::test {
namespace {

Json rows_of(const EvalResults& results) {
  Json rows = Json::array();
  for (const EpisodeResult& episode : results.episodes)
    rows.push_back(episode_to_json(episode, {}));
  return rows;
}

std::int64_t journal_episodes(const fs::path& folder) {
  return std::ranges::count(read_file(folder / kEvalJournalFile), '\n') - 1;
}

TEST(EvaluateOnRanks, GivesTheResultsOfOneProcessAlsoAfterAnInterruption) {
  Counting simulator;
  simulator.declared.tasks.push_back({.group = "far", .id = 3, .max_steps = 9});
  CountingPolicy policy;
  policy.noise = 0.1;
  EvalRun run{.eval = {.n_episodes = 7, .batch_size = 1}};
  const fs::path expected = shared_folder() / "alone.json";
  if (!is_rank()) write_json(expected, rows_of(evaluate(simulator, &policy, run)));
  if (!runs_as_rank(2)) return;

  std::int64_t resets = 0;
  simulator.on_reset = [&](const EpisodeStart&) { ++resets; };
  EXPECT_EQ(rows_of(evaluate(simulator, &policy, run)), read_json(expected));
  EXPECT_EQ(resets, 7);

  const fs::path folder = shared_folder() / "eval";
  const auto with_journal = [&] {
    std::optional<EvalJournal> journal;
    if (world().is_leader()) run.journal = &journal.emplace(folder);
    const InterruptGuard guard;
    resets = 0;
    return evaluate(simulator, &policy, run);
  };
  simulator.on_reset = [&](const EpisodeStart&) {
    if (++resets != 3 || world().is_leader()) return;
    // The leader's 7 and this rank's 2 are on disk before the ranks meet again.
    while (journal_episodes(folder) < 9) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    static_cast<void>(std::raise(SIGTERM));
  };
  const EvalResults stopped = with_journal();
  EXPECT_TRUE(stopped.interrupted);
  EXPECT_EQ(stopped.episodes.size(), 5);

  simulator.on_reset = [&](const EpisodeStart&) { ++resets; };
  EXPECT_EQ(rows_of(with_journal()), read_json(expected));
  EXPECT_EQ(resets, world().is_leader() ? 3 : 2);
  world().barrier();
  EXPECT_EQ(journal_episodes(folder), 14);
}

}  // namespace
}  // namespace sinew::test
