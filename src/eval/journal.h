#pragma once

#include <vector>

#include "base/file_lock.h"
#include "base/files.h"
#include "base/json.h"
#include "eval/results.h"

namespace sinew {

inline constexpr const char* kEvalJournalFile = "eval_journal.jsonl";

/// The finished episodes of an evaluation that is not complete, from which it goes on after any
/// interruption. A line is appended for each (see docs/evaluation.md).
class EvalJournal {
 public:
  /// Claims the output folder for this process. Fails, and changes nothing, unless the folder is
  /// new or empty, or holds a journal that no other process is using.
  explicit EvalJournal(fs::path folder);
  ~EvalJournal();
  EvalJournal(const EvalJournal&) = delete;
  EvalJournal& operator=(const EvalJournal&) = delete;

  /// From earlier runs. An episode may be there more than once; the last one counts.
  [[nodiscard]] const std::vector<EpisodeResult>& episodes() const { return episodes_; }
  /// How long those runs took.
  [[nodiscard]] double eval_s() const { return eval_s_; }

  /// Fails, naming the differences, if those episodes were run under another protocol. What is
  /// known only once the weights are loaded is left to `begin`.
  void check(const Json& protocol) const;
  /// Checks all of the protocol, and clears away what a killed process had left half written.
  void begin(const Json& protocol);
  /// `eval_s` includes the earlier runs.
  void add(const EpisodeResult& episode, double eval_s);
  /// For when the complete results are on disk.
  void remove();

 private:
  void read();

  fs::path folder_;
  fs::path path_;
  FileLock lock_;
  Json protocol_;
  std::vector<EpisodeResult> episodes_;
  double eval_s_ = 0;
  /// Up to the end of the last whole line.
  std::size_t whole_bytes_ = 0;
};

}  // namespace sinew
