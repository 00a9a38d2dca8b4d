#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/tokenizer/tokenizer.h"
#include "policies/normalizer.h"
#include "policies/policy.h"
#include "policies/robots.h"

namespace sinew {

/// Actions as offsets from the state, except for the joints whose names hold an excluded word.
struct RelativeActions {
  bool enabled = false;
  std::vector<std::string> exclude_joints;
  std::optional<std::vector<std::string>> action_names;

  /// What to take from actions [B, chunk, size] before normalising, given the raw state [B, S].
  [[nodiscard]] at::Tensor offset(const at::Tensor& state, std::int64_t size) const;
};

/// The step that writes a policy's prompt, as its processor file names it.
struct PromptStep {
  std::string name;
  Json config;
  /// As in `ProcessorSteps`.
  bool holds_state = true;
  /// How LeRobot is to pad the tokens.
  std::string padding = "max_length";
};

/// The steps that a policy type has beside renaming and normalisation.
struct ProcessorSteps {
  /// The step that writes the prompt, which a tokenizer follows. Empty if the policy reads no text.
  std::string_view prompt;
  /// As in pi0.5: the prompt holds the normalised state, and actions may be relative.
  bool prompt_holds_state = false;
};

/// LeRobot's policy_preprocessor.json and policy_postprocessor.json with their statistics. These
/// files, not config.json, decide how a checkpoint's inputs are normalised and tokenised.
struct Processors {
  RenameMap rename_map;
  RelativeActions relative_actions;
  Normalizer normalizer;
  Normalizer unnormalizer;
  /// A Hub name or a folder.
  std::string tokenizer_name;
  std::int64_t max_tokens = 0;
  /// If it was trained on several. All of the above is then the first one's.
  std::vector<RobotProfile> robots;

  /// Fails on any step, setting or order of steps that would not be applied as LeRobot does.
  static Processors read(const fs::path& folder, const ProcessorSteps& steps);

  /// For a policy that reads no text.
  void write(const fs::path& folder, const Features& inputs, const Feature& action) const;
  /// Also saves a copy of `tokenizer`. See `Policy::save` for the folders.
  void write(const fs::path& folder, const fs::path& final_folder, const Features& inputs,
             const Feature& action, const PromptStep& prompt, const Tokenizer& tokenizer) const;
};

/// The checkpoint's own copy if it has one. Otherwise `name`: as a path from the checkpoint, from
/// the current folder, or on the Hub. `checkpoint` may be empty.
Tokenizer find_tokenizer(const std::string& name, const fs::path& checkpoint);

}  // namespace sinew
