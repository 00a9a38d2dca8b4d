#pragma once

#include <functional>
#include <string_view>

#include "base/options.h"
#include "policies/normalizer.h"
#include "policies/policy.h"

namespace sinew {

/// The keys that every config.json of LeRobot has. A policy's config derives from it.
struct CommonConfig {
  Json input_features = Json::object();
  Json output_features = Json::object();
  NormalizationModes normalization_mapping;

  /// Also declares the unused keys.
  void describe_common(Options& options);
};

/// LeRobot's keys that have no effect here, such as `push_to_hub`.
void describe_unused_keys(Options& options);

/// `optimizer_*` and `scheduler_*` as LeRobot's flow-matching policies name them.
void describe_flow_training(Options& options, TrainingPreset& training);

using Describe = std::function<void(Options&)>;

/// Applies the config.json of `folder` to the fields that `describe` declares. An unknown key is a
/// warning.
void read_config(const fs::path& folder, const Describe& describe);
/// LeRobot refuses a key that it does not know, so `describe` must declare none.
void write_config(const fs::path& folder, std::string_view type, const Describe& describe);

/// The same for sinew.json, which holds the settings that LeRobot lacks, and may be absent.
void read_extras(const fs::path& folder, const Describe& describe);
void write_extras(const fs::path& folder, const Describe& describe);

/// A saved policy's `type` and settings, as `--policy.*` takes them: its config.json or, where that
/// is transformers' file, its sinew.json.
Json saved_policy_flags(const fs::path& folder);

}  // namespace sinew
