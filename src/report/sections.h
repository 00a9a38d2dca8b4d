#pragma once

#include <cstddef>
#include <span>

#include "report/html.h"
#include "report/run.h"

/// The parts of the page. Each is empty where the runs have nothing for it.
namespace sinew::report {

/// Cards for one run, and a table for several.
Html headline_figures(std::span<const Run> runs);

/// All runs share each chart.
Html training_charts(std::span<const Run> runs);

Html success_by_instruction(const Run& run);

/// Embeds episodes' videos of at most `budget_bytes` in all, and says how many were left out.
Html episode_videos(const Run& run, std::size_t budget_bytes);

Html stage_commands(const Run& run);

/// The evaluation's protocol and the training settings, in full.
Html settings_tables(const Run& run);

}  // namespace sinew::report
