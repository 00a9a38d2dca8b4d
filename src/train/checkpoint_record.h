#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/files.h"

namespace sinew {

inline constexpr const char* kRecordFile = "checkpoint.json";
inline constexpr const char* kPolicyFolder = "pretrained_model";
inline constexpr const char* kAveragedPolicyFolder = "pretrained_model_ema";
inline constexpr const char* kStateFolder = "training_state";

struct FileSum {
  std::int64_t bytes = 0;
  std::uint64_t checksum = 0;
};
/// By path within a checkpoint. JSON files have no sum, since people may edit them.
using FileSums = std::map<std::string, std::optional<FileSum>>;

/// A checkpoint's checkpoint.json: its place in the run, and what it must hold.
struct CheckpointRecord {
  std::int64_t step = 0;
  /// Each start of a run in its folder is one attempt. These are the ones that led here, this one
  /// last, each with the last of its steps that counts.
  std::map<std::int64_t, std::int64_t> attempts;
  /// Whether it was saved only for being the best so far.
  bool is_extra = false;
  std::map<std::string, double> measurements;
  FileSums files;

  /// Empty for a checkpoint of LeRobot's or of an earlier Sinew.
  static std::optional<CheckpointRecord> read(const fs::path& checkpoint);
  /// `text` is what the file `source` holds.
  static CheckpointRecord parse(std::string_view text, const std::string& source);
  void write(const fs::path& checkpoint) const;

  [[nodiscard]] std::int64_t attempt() const { return attempts.rbegin()->first; }
  /// Whether training passed through `other` on its way here, or `other` is this.
  [[nodiscard]] bool follows(const CheckpointRecord& other) const;
};

/// Fails if a file is missing, has another size, or belongs to another step. It reads no tensor.
void check_checkpoint_files(const fs::path& checkpoint);

/// Fails if a file's contents are not those that were saved. All ranks call it, and each reads its
/// share.
void check_checkpoint_contents(const fs::path& checkpoint);

/// The leader's `checkpoint`, as this rank can read it. Where a node does not see it, the leader
/// sends a copy into that node's `output_dir`, which lasts as long as the result does on the rank
/// that received it. All ranks call it.
std::shared_ptr<const fs::path> share_checkpoint(const fs::path& checkpoint,
                                                 const fs::path& output_dir);

}  // namespace sinew
