#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "storage/mirror_files.h"
#include "train/mirror_layout.h"

namespace sinew {

/// Mirrors a run's folder so that, whenever it is cut off, the bucket can be resumed from. It is
/// the only code that deletes objects: those that Sinew wrote of this run's older checkpoints.
class RunUploader final : public Uploader {
 public:
  struct Settings {
    fs::path output_dir;
    ObjectUrl url;
    /// Checkpoints that the bucket keeps besides the best. 0 keeps all.
    std::int64_t keep_last = 0;
    /// What the best goes by. Empty for none.
    std::string metric;
  };

  /// Claims the bucket's folder, after which an earlier job that still lives stops writing to it.
  /// `mirrored` is what it holds now, and must be of this run.
  RunUploader(Settings settings, const MirroredRun& mirrored);

  /// Sends the newest checkpoint that the bucket lacks, deletes those that it no longer keeps, and
  /// then sends the other files.
  bool send_changes(const std::stop_token& stop) override;
  /// Whether there is a new checkpoint.
  [[nodiscard]] bool has_news() const override;
  [[nodiscard]] std::int64_t sent_bytes() const override { return files_.sent_bytes(); }

  /// Whether another job has claimed the bucket's folder since. Any thread may ask.
  [[nodiscard]] bool is_displaced() const { return is_displaced_; }

 private:
  [[nodiscard]] fs::path last_link() const;
  [[nodiscard]] std::string key_of(const std::string& step_name, const std::string& file) const;
  void read_local_checkpoints();
  /// The names of those that the bucket is to have of `all`, the newest first.
  [[nodiscard]] std::vector<std::string> kept_of(const MarkedCheckpoints& all,
                                                 const CheckpointRecord& tip) const;
  [[nodiscard]] std::vector<std::string> unsent() const;
  /// Whether `files_` must leave this file or folder alone.
  [[nodiscard]] bool is_handled_here(const fs::path& name) const;

  void send_checkpoint(const std::string& name, const Transfer& transfer);
  void send_links(const CheckpointRecord& tip, const Transfer& transfer);
  void prune(const CheckpointRecord& tip, const Transfer& transfer);
  void remove_leftovers(const Transfer& transfer);
  void discard_parts(const std::string& name, const Transfer& transfer);
  void note_unfinished(const std::string& name, const CheckpointRecord& record);
  /// Fails if another job has claimed the folder since. Otherwise it brings the claim up to date.
  void renew_claim(const Transfer& transfer);

  Settings settings_;
  ObjectStore store_;
  FolderUploader files_;
  MirrorClaim claim_;
  MarkedCheckpoints local_;
  /// The name of the newest of `local_`, or empty.
  std::string last_;
  MarkedCheckpoints remote_;
  /// Those of `remote_` that were found or made to be copies of a local checkpoint.
  std::set<std::string> copied_;
  /// The checkpoints that an earlier job left unfinished, perhaps in the middle of a file.
  std::set<std::string> interrupted_;
  /// Older ones that cannot be read, as after their optimizer's state was deleted to make room.
  std::set<std::string> unreadable_;
  std::string sent_links_;
  bool may_delete_ = true;

  std::atomic<bool> is_displaced_ = false;
  mutable std::mutex mutex_;
  fs::path seen_link_;
};

}  // namespace sinew
