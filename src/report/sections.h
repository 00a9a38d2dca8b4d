#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "report/html.h"
#include "report/pairing.h"
#include "report/run.h"

/// The parts of the page. Each is empty where the runs have nothing for it.
namespace sinew::report {

/// Cards for one run, and a table for several.
Html headline_figures(std::span<const Run> runs);

/// All runs share each chart.
Html training_charts(std::span<const Run> runs);

/// "70–97%".
std::string format_interval(const Score& result);
Html task_label(std::int64_t id, std::string_view instruction);

/// A row for each group and task, or with one task, for each instruction.
Html success_by_instruction(const Run& run);

/// Two runs that both have an evaluation, called A and B, on the starts that they share.
Html paired_comparison(const Run& first, const Run& second, std::size_t budget_bytes);

/// The pairs in which only one succeeded, with both videos side by side.
Html disagreement_videos(std::span<const EpisodePair> pairs, std::size_t budget_bytes);

/// Embeds episodes' videos of at most `budget_bytes` in all, and says how many were left out.
Html episode_videos(const Run& run, std::size_t budget_bytes);

/// Maps of the first episodes whose outcomes hold a path.
Html flight_paths(const Run& run);

/// Of the last cycle that `--profile` recorded.
Html profile_summary(const Run& run);

/// The memory that was expected and measured, and what became of each speed-up.
Html memory_and_speedups(const Run& run);

Html stage_commands(const Run& run);

/// The evaluation's protocol and the training settings, in full.
Html settings_tables(const Run& run);

}  // namespace sinew::report
