#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "storage/object_store.h"
#include "train/checkpoint_record.h"

// A run as a bucket holds it: its folder, file for file. A checkpoint counts there only while its
// checkpoint.json does, which is called its marker.
namespace sinew {

inline constexpr const char* kMetricsFile = "metrics.jsonl";

/// "checkpoints/STEP/FILE".
std::string checkpoint_file(const std::string& step_name, const std::string& file);

/// Says whose a folder of a bucket is. The run's own folder has a copy.
struct MirrorClaim {
  static constexpr const char* kFile = ".sinew-mirror.json";

  std::string url;
  /// Random names: of the run for all its life, and of the one start of it that may write.
  std::string run;
  std::string job;
  /// The files of the checkpoints that are being sent or deleted, by the names of their folders.
  /// It tells a later job which objects without a marker are leftovers.
  std::map<std::string, std::vector<std::string>> unfinished;

  static std::optional<MirrorClaim> read(const fs::path& output_dir);
  static std::optional<MirrorClaim> read(const ObjectStore& store, const ObjectUrl& url,
                                         const Transfer& transfer = {});
  [[nodiscard]] std::string text() const;
};

struct MarkedCheckpoint {
  std::string marker;
  CheckpointRecord record;
};
/// By the names of their folders.
using MarkedCheckpoints = std::map<std::string, MarkedCheckpoint>;

/// Nothing if the folder has no record, or one that cannot be read.
std::optional<MarkedCheckpoint> read_marked(const fs::path& checkpoint);

/// Whether `one` was saved after `other`: in a later attempt, or at a later step of the same.
bool is_newer(const CheckpointRecord& one, const CheckpointRecord& other);

/// The names of those that led to `tip`, or are it, from the newest to the oldest.
std::vector<std::string> lineage(const MarkedCheckpoints& all, const CheckpointRecord& tip);

/// The best of a `lineage` by `metric`, or an empty name if none was measured.
std::string best_of(const MarkedCheckpoints& all, const std::vector<std::string>& names,
                    const std::string& metric);

/// What a bucket holds of a run at one moment.
struct MirroredRun {
  /// Fails if the bucket does not answer.
  MirroredRun(const ObjectStore& store, const ObjectUrl& url);

  std::optional<MirrorClaim> claim;
  /// Those that have a marker, and every file that it lists in the right size.
  MarkedCheckpoints complete;
  /// What is wrong with each of the other steps' folders.
  std::map<std::string, std::string> faults;
  /// The steps' folders that have a marker, whatever else they have.
  std::set<std::string> marked;
  /// Whether a checkpoint was ever complete there, although it may be gone.
  bool has_saved = false;
};

}  // namespace sinew
