#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/options.h"

namespace sinew {

/// Modules of a model, chosen as PEFT does: by a pattern, or else by a list.
struct ModuleNames {
  /// A regular expression for a module's whole name, or "all-linear".
  std::string pattern;
  /// Whole names, or their last parts.
  std::vector<std::string> suffixes;
};

template <>
ModuleNames json_as<ModuleNames>(const Json& value, std::string_view what);
void to_json(Json& value, const ModuleNames& names);

/// LeRobot's `--peft.*` flags. Any one of them switches LoRA on.
struct PeftOptions {
  static constexpr std::int64_t kUsualRank = 16;
  static constexpr std::int64_t kUsualAlpha = 8;

  /// Unset: the policy type's own.
  std::optional<ModuleNames> target_modules;
  std::optional<std::vector<std::string>> full_training_modules;
  std::optional<std::string> method_type;
  std::optional<std::string> init_type;
  std::optional<std::int64_t> r;
  std::optional<std::int64_t> lora_alpha;
  /// Not a flag: the checkpoint is that of a run which goes on, with an adapter if it has one.
  bool is_resumed = false;

  void describe(Options& options);
  [[nodiscard]] bool is_given() const {
    return target_modules || full_training_modules || method_type || init_type || r || lora_alpha;
  }
  /// The value of `peft` in LeRobot's train_config.json: the flags that were given, or null.
  [[nodiscard]] Json to_lerobot_json() const;
};

}  // namespace sinew
