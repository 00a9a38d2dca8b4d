#pragma once

#include <string>

#include "storage/hub.h"

namespace sinew {

/// A policy's folder, on disk or in the Hub's cache. Of a Hub repository, only the config is
/// downloaded at first, so that a wrong type shows before the weights are.
class CheckpointFolder {
 public:
  /// `source` names that folder, or a checkpoint or a whole run that holds one. A checkpoint of
  /// Prismatic, OpenVLA's training code, is a .pt file, and that is then the `path()`. So it is
  /// for one of rsl_rl, and for an exported actor.
  explicit CheckpointFolder(ModelSource source);

  [[nodiscard]] const fs::path& path() const { return path_; }
  /// LeRobot's name for the policy's type. Empty if the config names none.
  [[nodiscard]] const std::string& type() const { return type_; }
  /// Whether openpi wrote it, whose files name no type and have no processors.
  [[nodiscard]] bool is_openpi() const { return is_openpi_; }

  /// Makes sure of the weights, the processors and the tokenizer, and returns `path()`.
  const fs::path& complete();

 private:
  void read_type();
  /// Whether `top` holds an adapter that OpenVLA's or OFT's scripts saved, with no config.json.
  bool find_bare_adapter(const fs::path& top);

  ModelSource source_;
  fs::path path_;
  std::string below_;
  std::string type_;
  bool is_openpi_ = false;
  bool is_prismatic_run_ = false;
};

/// Where the statistics of such a `path()` are: for RUN/checkpoints/NAME.pt and for OFT's
/// RUN/lora_adapter that is RUN, and otherwise the folder itself.
fs::path run_folder_of(const fs::path& checkpoint);

}  // namespace sinew
