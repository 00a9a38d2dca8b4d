#include "parallel/agenda.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <string_view>

#include "base/error.h"
#include "parallel/world.h"

namespace sinew {
namespace {

/// What a rank says in place of a wish: that it is done, having asked as last time or otherwise.
constexpr std::string_view kDoneAsBefore = "=";
constexpr std::string_view kDoneDifferently = "!";

using ErrandWords = std::array<std::int64_t, 3>;

std::string encode_errands(const Errands& errands) {
  std::string text(errands.size() * sizeof(ErrandWords), '\0');
  for (std::size_t i = 0; i < errands.size(); ++i) {
    const auto& [kind, subject, size] = errands[i];
    const ErrandWords words{static_cast<std::int64_t>(kind), subject, size};
    std::memcpy(&text[i * sizeof(words)], words.data(), sizeof(words));
  }
  return text;
}

Errands decode_errands(std::string_view text) {
  if (text.size() % sizeof(ErrandWords) != 0) {
    fail("The ranks are out of step: one made a collective call while others ran the model.");
  }
  Errands errands(text.size() / sizeof(ErrandWords));
  for (std::size_t i = 0; i < errands.size(); ++i) {
    ErrandWords words{};
    std::memcpy(words.data(), &text[i * sizeof(words)], sizeof(words));
    errands[i] = {static_cast<Errand::Kind>(words[0]), words[1], words[2]};
  }
  return errands;
}

}  // namespace

Errands merge_errands(std::vector<Errands> lists) {
  std::ranges::stable_sort(lists, std::greater{}, &Errands::size);
  Errands merged;
  for (const Errands& list : lists) {
    auto next = merged.begin();
    for (const Errand& errand : list) {
      const auto found = std::find(next, merged.end(), errand);
      next = std::next(found != merged.end() ? found : merged.insert(next, errand));
    }
  }
  return merged;
}

void Agenda::run(Routine* routine, const std::function<void()>& work) {
  if (is_running_) {
    work();
    return;
  }
  routine_ = routine;
  cursor_ = 0;
  asked_.clear();
  is_running_ = true;
  try {
    work();
  } catch (...) {
    is_running_ = false;
    throw;
  }
  is_running_ = false;
  follow_script(std::nullopt);
  Outcome outcome = Outcome::kServed;
  while (outcome == Outcome::kServed) outcome = negotiate(std::nullopt);
  if (outcome == Outcome::kAllDoneDifferently) rewrite_script();
}

void Agenda::ask(const Errand& errand) {
  if (!is_running_) {
    perform_(errand, /*is_own=*/true, std::nullopt);
    return;
  }
  if (routine_ != nullptr) asked_.push_back(errand);
  bool is_done = follow_script(errand);
  while (!is_done) is_done = negotiate(errand) == Outcome::kGranted;
}

bool Agenda::follow_script(const std::optional<Errand>& wanted) {
  if (routine_ == nullptr) return false;
  const Errands& script = routine_->script;
  while (cursor_ < script.size()) {
    const Errand& errand = script[cursor_++];
    std::optional<Errand> next_gather;
    if (errand.kind == Errand::Kind::kGather) {
      const auto found = std::ranges::find(script.begin() + static_cast<std::ptrdiff_t>(cursor_),
                                           script.end(), errand.kind, &Errand::kind);
      if (found != script.end()) next_gather = *found;
    }
    perform_(errand, errand == wanted, next_gather);
    if (errand == wanted) return true;
  }
  return false;
}

Agenda::Outcome Agenda::negotiate(const std::optional<Errand>& wanted) {
  const bool is_as_before = routine_ == nullptr || asked_ == routine_->asked;
  // Asking whether anybody has something to say costs far less than hearing everybody.
  if (routine_ != nullptr && !world().any(wanted || !is_as_before)) return Outcome::kAllDone;
  const std::string own = wanted ? encode_errands({*wanted})
                                 : std::string(is_as_before ? kDoneAsBefore : kDoneDifferently);
  Errands wishes;
  bool has_changed = false;
  for (const std::string& text : world().exchange(own)) {
    has_changed = has_changed || text == kDoneDifferently;
    if (text == kDoneAsBefore || text == kDoneDifferently) continue;
    for (const Errand& wish : decode_errands(text)) {
      if (std::ranges::find(wishes, wish) == wishes.end()) wishes.push_back(wish);
    }
  }
  if (wishes.empty()) return has_changed ? Outcome::kAllDoneDifferently : Outcome::kAllDone;

  const Errand first = *std::ranges::min_element(wishes, {}, &Errand::kind);
  Outcome outcome = Outcome::kServed;
  for (const Errand& wish : wishes) {
    if (wish != first && wish.kind != Errand::Kind::kGather) continue;
    perform_(wish, wish == wanted, std::nullopt);
    if (wish == wanted) outcome = Outcome::kGranted;
  }
  return outcome;
}

void Agenda::rewrite_script() {
  std::vector<Errands> lists;
  for (const std::string& text : world().exchange(encode_errands(asked_))) {
    lists.push_back(decode_errands(text));
  }
  *routine_ = {.script = merge_errands(std::move(lists)), .asked = asked_};
}

}  // namespace sinew
