#pragma once

#include "base/files.h"

/// The options of a run, as its checkpoints keep them.
namespace sinew {

struct TrainOptions;

inline constexpr const char* kSavedOptionsFile = "train_config.json";
inline constexpr const char* kOwnOptionsFile = "sinew_train_config.json";
inline constexpr int kOwnOptionsVersion = 1;

/// Writes train_config.json, with only the keys that LeRobot accepts, and the other options to
/// sinew_train_config.json. `--config_path` reads the second along with the first.
void save_train_options(TrainOptions options, const fs::path& policy_folder);

/// Of a resumed run: names the flags by which it no longer sees the samples that it began with.
void warn_of_other_samples(const TrainOptions& options);

}  // namespace sinew
