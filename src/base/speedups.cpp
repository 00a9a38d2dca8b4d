#include "base/speedups.h"

#include <atomic>
#include <utility>

#include "base/error.h"
#include "base/log_silence.h"
#include "base/speedup_record.h"

namespace sinew {
namespace {

constexpr int kSpeedupRecordVersion = 1;

SpeedupOptions selection;

struct SharedNotes {
  std::atomic<bool> is_applied = false;
  std::atomic<const char*> obstacle = nullptr;
  std::atomic<const char*> excuse = nullptr;
};
std::array<SharedNotes, kSpeedupCount> shared_notes;
std::atomic<unsigned> lacking_needs = 0;

SharedNotes& notes_for(Speedup speedup) {
  return shared_notes.at(static_cast<std::size_t>(speedup));
}

constexpr auto kLackedNeeds = std::to_array<std::pair<unsigned, std::string_view>>({
    {speedup_need::kPolicy, "no policy runs"},
    {speedup_need::kTraining, "nothing is trained"},
    {speedup_need::kInference, "it is for inference, and these weights are being trained"},
    {speedup_need::kFixedWeights, "it is for inference, and these weights are being trained"},
    {speedup_need::kCpu, "it is for the CPU, and the policy runs on a card"},
    {speedup_need::kCard, "it is for a card, and the policy runs on the CPU"},
    {speedup_need::kAscend, "it is for Ascend's cards"},
    {speedup_need::kPredictions, "no actions are predicted"},
    {speedup_need::kDataset, "no dataset is read"},
    {speedup_need::kRanks, "there is only one rank"},
    {speedup_need::kShardedWeights, "only --parallel=fsdp gathers weights"},
    {speedup_need::kLibero, "LIBERO is not simulated"},
    {speedup_need::kHover, "hover is not trained on"},
    {speedup_need::kReinforcement, "nothing is trained by PPO"},
    {speedup_need::kLanguageModel, "the policy has no language model"},
    {speedup_need::kConvolutions, "the policy has no ResNet"},
});

/// Fails, naming them all, if `is_unmet` holds for entries that were asked for.
template <class Predicate>
void refuse_unmet(const Predicate& is_unmet) {
  std::string causes;
  for (const Speedup speedup : all_speedups()) {
    if (!is_asked_for(speedup) || !is_unmet(speedup)) continue;
    causes += fmt::format("--opt.{}=true cannot apply: {}. ", entry_of(speedup).name,
                          why_not_applied(speedup));
  }
  if (causes.empty()) return;
  fail("{}Take that out of the flags{}: a speed-up that is not named steps aside by itself.",
       causes, selection.recipe.empty() ? "" : fmt::format(" or the recipe {}", selection.recipe));
}

}  // namespace

void select_speedups(const SpeedupOptions& choice) {
  selection = with_recipe_read(choice);
  lacking_needs = 0;
  for (SharedNotes& notes : shared_notes) {
    notes.is_applied = false;
    notes.obstacle = nullptr;
    notes.excuse = nullptr;
  }
}

const SpeedupOptions& selected_speedups() { return selection; }

bool enabled(Speedup speedup) {
  const auto i = static_cast<std::size_t>(speedup);
  return selection.entries.at(i).value_or(selection.inherited.at(i).value_or(selection.all));
}

bool applies(Speedup speedup) { return applies(speedup, true, nullptr); }

bool applies(Speedup speedup, bool is_possible, const char* obstacle) {
  if (!enabled(speedup)) return false;
  if (is_possible) {
    note_applied(speedup);
  } else {
    note_stepped_aside(speedup, obstacle);
  }
  return is_possible;
}

// Both read before they write, so that threads in a hot loop do not fight over the cache line.
void note_applied(Speedup speedup) {
  std::atomic<bool>& is_applied = notes_for(speedup).is_applied;
  if (!is_applied.load(std::memory_order_relaxed) && !log::is_silenced()) is_applied = true;
}

void note_stepped_aside(Speedup speedup, const char* obstacle) {
  std::atomic<const char*>& first = notes_for(speedup).obstacle;
  if (first.load(std::memory_order_relaxed) == nullptr && !log::is_silenced()) first = obstacle;
}

SpeedupNotes notes_on(Speedup speedup) {
  return {.is_applied = notes_for(speedup).is_applied, .obstacle = notes_for(speedup).obstacle};
}

void rule_out_speedups(unsigned lacking) {
  lacking_needs |= lacking;
  refuse_unmet([](Speedup speedup) { return !why_ruled_out(speedup).empty(); });
}

std::string_view why_ruled_out(Speedup speedup) {
  for (const auto& [need, reason] : kLackedNeeds) {
    if ((need & entry_of(speedup).needs & lacking_needs) != 0) return reason;
  }
  return {};
}

std::string why_not_applied(Speedup speedup) {
  if (const std::string_view reason = why_ruled_out(speedup); !reason.empty()) {
    return std::string(reason);
  }
  if (const char* excuse = notes_for(speedup).excuse) return excuse;
  if (const char* obstacle = notes_on(speedup).obstacle) return obstacle;
  return fmt::format("nothing in this run uses it (it applies to {})", entry_of(speedup).limits);
}

bool is_asked_for(Speedup speedup) { return selection[speedup].value_or(false); }

void require_named_speedups() {
  refuse_unmet([](Speedup speedup) {
    return !notes_for(speedup).is_applied && notes_for(speedup).excuse == nullptr;
  });
}

void excuse_speedup(Speedup speedup, const char* reason) {
  if (!log::is_silenced()) notes_for(speedup).excuse = reason;
}

std::vector<std::string_view> applied_speedups() {
  std::vector<std::string_view> names;
  for (const Speedup speedup : all_speedups()) {
    if (notes_on(speedup).is_applied) names.push_back(entry_of(speedup).name);
  }
  return names;
}

Json speedup_record() {
  Json entries = Json::object();
  for (const Speedup speedup : all_speedups()) {
    const SpeedupNotes notes = notes_on(speedup);
    Json& entry = entries[std::string(entry_of(speedup).name)];
    entry = {{"exactness", name_of(entry_of(speedup).fidelity)},
             {"enabled", enabled(speedup)},
             {"asked_for", is_asked_for(speedup)},
             {"applied", notes.is_applied}};
    if (!notes.is_applied) {
      entry["reason"] = enabled(speedup) ? why_not_applied(speedup) : "it is switched off";
    } else if (notes.obstacle != nullptr) {
      entry["except_where"] = notes.obstacle;
    }
  }
  return {{"version", kSpeedupRecordVersion}, {"speedups", entries}};
}

SpeedupOptions settled_speedups() {
  SpeedupOptions settled{.all = selection.all, .entries = selection.entries};
  for (std::size_t i = 0; i < kSpeedupCount; ++i) {
    if (!settled.entries.at(i)) settled.entries.at(i) = selection.inherited.at(i);
  }
  return settled;
}

void inherit_speedups(SpeedupOptions& saved) { saved.inherited = std::exchange(saved.entries, {}); }

}  // namespace sinew
