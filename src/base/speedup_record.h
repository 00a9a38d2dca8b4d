#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/speedups.h"

/// What became of each speed-up in a run, and the promise that one asked for by name applies.
namespace sinew {

/// What an entry cannot do without. These are known before any weight is read, and serve only to
/// refuse early and to explain: whether an entry was applied is noted where it does its work.
namespace speedup_need {
inline constexpr unsigned kCpu = 1U << 0U;
inline constexpr unsigned kCard = 1U << 1U;
inline constexpr unsigned kTraining = 1U << 2U;
/// A policy whose weights stay as they are.
inline constexpr unsigned kInference = 1U << 3U;
inline constexpr unsigned kPredictions = 1U << 4U;
inline constexpr unsigned kDataset = 1U << 5U;
inline constexpr unsigned kRanks = 1U << 6U;
inline constexpr unsigned kShardedWeights = 1U << 7U;
inline constexpr unsigned kLibero = 1U << 8U;
inline constexpr unsigned kPolicy = 1U << 9U;
inline constexpr unsigned kLanguageModel = 1U << 10U;
inline constexpr unsigned kConvolutions = 1U << 11U;
/// Inference, or a ResNet, which may be frozen.
inline constexpr unsigned kFixedWeights = 1U << 12U;
inline constexpr unsigned kReinforcement = 1U << 13U;
inline constexpr unsigned kHover = 1U << 14U;
/// A card that has Ascend's own operators.
inline constexpr unsigned kAscend = 1U << 15U;
}  // namespace speedup_need

const SpeedupEntry& entry_of(Speedup speedup);
/// Every entry, in the catalogue's order.
std::span<const Speedup, kSpeedupCount> all_speedups();
/// "bit-exact", "equal within rounding" or "approximate".
std::string_view name_of(Fidelity fidelity);

/// What the code has noted of an entry since it was selected.
struct SpeedupNotes {
  bool is_applied = false;
  /// The first reason for which it stepped aside somewhere, or null.
  const char* obstacle = nullptr;
};
SpeedupNotes notes_on(Speedup speedup);

/// Says which of the `speedup_need`s this run lacks, until the next `select_speedups`. Fails if an
/// entry that was asked for by name has one of them.
void rule_out_speedups(unsigned lacking);
/// Why `rule_out_speedups` excludes the entry, or "" if it does not.
std::string_view why_ruled_out(Speedup speedup);
/// For an entry that is on and has not been applied.
std::string why_not_applied(Speedup speedup);

/// Whether a flag, an options file or the recipe switches it on, as opposed to a default, `all` or
/// an earlier run.
bool is_asked_for(Speedup speedup);
/// Fails if an entry that was asked for has been neither applied nor excused so far.
void require_named_speedups();
/// Says that the entry suits this run, although it may get no work for a while. `reason` is a
/// string literal, which the record gives until then.
void excuse_speedup(Speedup speedup, const char* reason);

/// The names of the entries that have been applied.
std::vector<std::string_view> applied_speedups();
/// The content of a run's speedups.json.
Json speedup_record();
inline constexpr const char* kSpeedupRecordFile = "speedups.json";

/// `choice` with its recipe read into the entries that no flag has set.
SpeedupOptions with_recipe_read(SpeedupOptions choice);
void write_speedup_recipe(const fs::path& path, const SpeedupOptions& choice,
                          std::string_view note);

/// For saving: the choice in force as `all` and `entries` alone, which need no other file.
SpeedupOptions settled_speedups();
/// For loading: the entries become wishes, which step aside where they cannot apply.
void inherit_speedups(SpeedupOptions& saved);

}  // namespace sinew
