#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file_lock.h"
#include "base/options.h"
#include "train/checkpoint_record.h"

namespace sinew {

/// Which of a run's checkpoints stay.
struct RetentionOptions {
  /// 0 keeps all.
  std::int64_t keep_last = 0;
  /// "auto", "none", or the name of a measurement.
  std::string best_metric = "auto";

  void describe(Options& options);
  /// The metric to go by, or nothing. `measured` names what the run measures, the most telling
  /// first. Fails if `best_metric` is not among them.
  [[nodiscard]] std::string choose_metric(const std::vector<std::string>& measured) const;
};

/// Whether a folder of `checkpoints` with this name stands for a step.
bool is_step_name(const std::string& name);

/// Such folders of `folder`, in the order of their steps. Fails if it is there and cannot be read.
std::vector<std::string> step_folders(const fs::path& folder);

/// Of two equal values of `metric`, the later is the better.
bool is_better_value(const std::string& metric, double value, std::optional<double> than);

/// Makes a checkpoint that has come from elsewhere the one that its run goes on from.
void make_last(const fs::path& checkpoint);

/// The checkpoint that a run goes on from, if it has one.
std::optional<fs::path> find_last_checkpoint(const fs::path& output_dir);

/// Whether a kill came after the checkpoint was complete, and before the links moved to it.
bool awaits_link(const fs::path& checkpoint);

/// Keeps other jobs out of a run's folder, which it creates and marks as a run's. One rank holds
/// it.
class RunLock {
 public:
  /// Fails if another job holds it. Deletes what a killed one left half written.
  explicit RunLock(const fs::path& output_dir);
  /// A folder in which nothing was written is left empty.
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  /// As the constructor's check, changing nothing.
  static void require_free(const fs::path& output_dir);
  /// Whether a run has ever been started in the folder.
  static bool marks(const fs::path& output_dir);

 private:
  fs::path output_dir_;
  std::optional<FileLock> lock_;
};

/// The checkpoints that led to a run's present weights, and the links `last` and `best`. Those of
/// an abandoned attempt, and those without a record, are never chosen and never deleted.
class CheckpointSeries {
 public:
  struct Settings {
    /// What the run goes on from, in this folder or elsewhere. Empty for a new run.
    fs::path resumed_checkpoint;
    std::int64_t keep_last = 0;
    /// Lower is better if its name holds "loss". Empty for no `best`.
    std::string metric;
    /// The highest attempt of checkpoints that are kept elsewhere.
    std::int64_t attempts_elsewhere = 0;
  };

  /// Points the links at where the run now stands.
  CheckpointSeries(const fs::path& output_dir, Settings settings);

  /// The metric of the best checkpoint.
  [[nodiscard]] std::optional<double> best_value() const;
  /// Of two equal values, the later is the better.
  [[nodiscard]] bool is_better(double value, std::optional<double> than) const;

  /// Records the attempt in `folder`, makes it the checkpoint `name`, and moves the links. Only
  /// then does it delete the checkpoints that are no longer kept.
  void commit(AtomicFolder& folder, const std::string& name, CheckpointRecord record);

 private:
  struct Member {
    std::string name;
    CheckpointRecord record;
  };

  [[nodiscard]] const Member* best() const;
  void link_best() const;
  void prune();

  fs::path folder_;
  Settings settings_;
  std::map<std::int64_t, std::int64_t> earlier_attempts_;
  std::int64_t attempt_ = 1;
  /// By step.
  std::vector<Member> members_;
};

}  // namespace sinew
