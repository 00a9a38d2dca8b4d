#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace sinew {

/// A collective that one rank needs and all must join.
struct Errand {
  /// Where ranks want different ones at once, the first kind goes first. That lets ranks which are
  /// behind catch up, so that all bring their share to one sum.
  enum class Kind : std::uint8_t { kGather, kSum, kReduce };

  Kind kind = Kind::kGather;
  /// A unit's index, or for a sum a parameter's, with the number of values.
  std::int64_t subject = 0;
  std::int64_t size = 0;

  bool operator==(const Errand&) const = default;
};

using Errands = std::vector<Errand>;

/// A list that holds each of `lists` in order, with others between.
Errands merge_errands(std::vector<Errands> lists);

/// What ranks remember of a stretch of work that recurs, such as a backward pass.
struct Routine {
  /// The same on all ranks: what they all asked for last time, merged.
  Errands script;
  Errands asked;
};

/// Brings the collectives of ranks that take different paths into one order.
///
/// Every rank goes through the whole script, joining what it does not need itself, so the usual
/// case costs no message and shows what comes next. For what the script lacks, ranks tell each
/// other what they want, one round at a time, and those that are done keep serving.
class Agenda {
 public:
  /// `is_own` tells whether this rank asked. `next_gather`, the same on all ranks, is the next one
  /// that will be performed, if that is known.
  using Perform =
      std::function<void(const Errand&, bool is_own, const std::optional<Errand>& next_gather)>;

  explicit Agenda(Perform perform) : perform_(std::move(perform)) {}

  /// Runs `work`, and then serves until every rank has run its own. `routine` may be null.
  void run(Routine* routine, const std::function<void()>& work);
  [[nodiscard]] bool is_running() const { return is_running_; }
  /// Returns once `errand` has been performed. Outside `run`, all ranks must ask alike.
  void ask(const Errand& errand);

 private:
  enum class Outcome : std::uint8_t { kServed, kGranted, kAllDone, kAllDoneDifferently };

  /// Up to `wanted`, or else to the end. Returns whether it was there.
  bool follow_script(const std::optional<Errand>& wanted);
  Outcome negotiate(const std::optional<Errand>& wanted);
  void rewrite_script();

  Perform perform_;
  bool is_running_ = false;
  Routine* routine_ = nullptr;
  std::size_t cursor_ = 0;
  Errands asked_;
};

}  // namespace sinew
