#pragma once

#include <string>

#include "train/mirror_layout.h"

// What a run takes back from its bucket. The caller holds the lock of `output_dir`.
namespace sinew {

/// Fails unless `output_dir` and the bucket hold the same run, or the bucket has no checkpoint.
void require_same_run(const MirroredRun& mirrored, const ObjectUrl& url,
                      const fs::path& output_dir);

/// Fails if the bucket holds a run, unless that was mirrored, has saved nothing and `may_restart`.
void require_unused_place(const ObjectUrl& url, bool may_restart);

/// If the bucket has a sound checkpoint that is newer than the folder's last, makes that the last,
/// with its metrics.jsonl. Others that are newer still are passed over with a warning. Fails if
/// that leaves a run which has saved something without any checkpoint.
void fetch_newest_checkpoint(const ObjectUrl& url, const fs::path& output_dir);

/// Makes the bucket's checkpoint `name` the folder's last, or fails.
void fetch_named_checkpoint(const ObjectUrl& url, const std::string& name,
                            const fs::path& output_dir);

/// Brings the best by `metric` of the checkpoints that led to the folder's last, if only the bucket
/// has it.
void fetch_best_checkpoint(const MirroredRun& mirrored, const ObjectUrl& url,
                           const fs::path& output_dir, const std::string& metric);

/// Brings the files that a run appends to, where the bucket has more of them. Mirroring would
/// otherwise replace them with their new ends alone.
void fetch_logs(const ObjectUrl& url, const fs::path& output_dir);

}  // namespace sinew
