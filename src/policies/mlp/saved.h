#pragma once

#include <optional>
#include <string>

#include "batch/batch.h"
#include "policies/mlp/config.h"
#include "policies/mlp/interface.h"

namespace sinew::mlp {

/// A trained policy, read whole, from whichever kind of checkpoint.
struct Saved {
  /// The file of the tensors.
  fs::path path;
  /// Its `activation` is empty if the checkpoint does not say it.
  Config config;
  Interface interface;
  /// Under the names of `ActorCritic`'s parameters.
  NamedTensors values;
  /// If not empty, why there is no critic among them.
  std::string lack_of_critic;
};

/// The checkpoint that `path` stands for, if that is one file: a model_N.pt of rsl_rl, the latest
/// of those in a folder, or an exported actor.
std::optional<fs::path> find_single_file(const fs::path& path);

/// Such a file, or a policy's folder.
Saved read_saved(const fs::path& checkpoint);

}  // namespace sinew::mlp
