#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/interrupt.h"
#include "base/options.h"
#include "parallel/last_task.h"
#include "storage/object_url.h"

namespace sinew {

class Mirror;
class RunUploader;
class Uploader;

/// The flags under `--remote` that say what is mirrored, and when.
struct RemoteOptions {
  std::string url;
  double interval_s = 60;
  /// Nothing: as many as the disk keeps.
  std::optional<std::int64_t> keep_last;
  /// Nothing: all.
  std::optional<std::vector<int>> ranks;
  double final_wait_s = 300;

  void describe(Options& options);
  [[nodiscard]] bool is_on() const { return !url.empty(); }
  [[nodiscard]] ObjectUrl place() const { return parse_object_url(url, "--remote.url"); }
  /// Those that name the bucket and the way to it, each after a space, for a shell.
  [[nodiscard]] std::string flags() const;
  /// Fails unless the bucket can be written, if there is one. All ranks call it.
  void check() const;
};

/// A command's mirror of its output folder. All ranks make the same calls. From its start, SIGINT
/// and SIGTERM only ask the command to stop.
class Remote {
 public:
  explicit Remote(RemoteOptions options);
  ~Remote();
  Remote(const Remote&) = delete;
  Remote& operator=(const Remote&) = delete;

  /// Runs `command`, which may start the mirror, and then sends what is left, also if `command`
  /// throws or the job fails on another rank. Fails if not all of it arrives.
  int sync_after(const std::function<int()>& command);

  /// For a run whose folder the leader has locked, before any log is opened in it. It first fetches
  /// the logs and the best checkpoint, if only the bucket has them. Returns, on the leader, the
  /// highest attempt among the bucket's checkpoints.
  std::int64_t start_for_run(const fs::path& output_dir, std::int64_t keep_last,
                             const std::string& metric);
  /// For an evaluation, with or without `--remote.url`. Fails if the bucket has another's results.
  void start_for_evaluation(const fs::path& output_dir);

 private:
  /// `sign` is a file that the leader has written in the folder.
  void start_on_other_nodes(const std::string& sign);
  void start(std::unique_ptr<Uploader> uploader);
  /// The error, or nothing. Only the first call has any.
  [[nodiscard]] std::optional<std::string> finish();

  RemoteOptions options_;
  fs::path folder_;
  /// Where this rank sends to.
  ObjectUrl url_;
  std::optional<InterruptGuard> interrupts_;
  std::mutex finishing_;
  std::unique_ptr<Mirror> mirror_;
  /// The mirror's, on the leader of a run.
  const RunUploader* run_ = nullptr;
  std::optional<LastTask> last_task_;
};

}  // namespace sinew
