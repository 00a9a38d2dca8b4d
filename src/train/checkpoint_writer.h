#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "formats/safetensors.h"
#include "parallel/sharding.h"
#include "train/checkpoint_record.h"

namespace sinew {

/// One safetensors file of a checkpoint, with what this rank holds of each tensor. All ranks list
/// the same tensors.
struct TensorFile {
  struct Tensor {
    /// Under its name in the file. Without values it is all zeros.
    Piece piece;
    at::ScalarType stored_type = at::kFloat;
  };

  /// Within the checkpoint.
  fs::path path;
  std::vector<Tensor> tensors;
  TensorMetadata metadata;
};

/// Writes checkpoints in the background, one at a time. Every rank puts its own bytes into the same
/// files, so nothing is gathered, and the files do not depend on the number of ranks.
///
/// All ranks make the same calls. If any rank cannot write, a call fails on all of them alike, and
/// nothing is left of that checkpoint. The background threads make no collective.
class CheckpointWriter {
 public:
  struct Contents {
    std::string name;
    std::vector<TensorFile> files;
    /// Called at once, by the leader alone, with the folder that is being filled.
    std::function<void(const fs::path&)> add_small_files;
    /// Both are called in the leader's background, once all that the ranks wrote is on the disk.
    /// The first may be empty, or add files to the folder that it makes of those.
    std::function<void(const fs::path&)> derive_files;
    std::function<void(AtomicFolder&, FileSums)> commit;
  };

  /// Tries whether all ranks can write one file in `folder` together. If not, the leader will write
  /// alone, and be sent what only others hold.
  explicit CheckpointWriter(fs::path folder);
  /// Lets a checkpoint that is under way complete, unless other ranks keep it waiting.
  ~CheckpointWriter();
  CheckpointWriter(const CheckpointWriter&) = delete;
  CheckpointWriter& operator=(const CheckpointWriter&) = delete;

  [[nodiscard]] bool is_shared() const { return is_shared_; }
  /// Until a call has found that the checkpoint is complete. The same on all ranks.
  [[nodiscard]] bool is_at_work() const { return job_ != nullptr; }

  /// Finishes the one before. Tensors on the CPU are not copied: leave them alone until
  /// `release_tensors` has returned.
  void start(Contents contents);
  /// Waits until the tensors may change, which is long before they are on the disk.
  void release_tensors();
  /// Waits until the checkpoint is complete.
  void finish();

 private:
  class Job;
  enum class Stage : std::uint8_t;

  void wait_for(Stage stage);

  fs::path folder_;
  bool is_shared_;
  std::unique_ptr<Job> job_;
};

}  // namespace sinew
