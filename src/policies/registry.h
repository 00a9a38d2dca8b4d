#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/json.h"
#include "base/options.h"
#include "batch/statistics.h"
#include "policies/peft_options.h"
#include "policies/policy.h"

namespace sinew {

/// Where a policy is about to act, which may settle what its checkpoint leaves open.
struct Deployment {
  /// An `--env.type`, or empty.
  std::string simulator;
  /// The groups of its tasks, such as LIBERO's suites.
  std::set<std::string> task_groups;
};

/// The `--policy.*` flags; declare them with `options.group("policy", policy)`.
struct PolicyOptions {
  /// A checkpoint, whose settings the other flags override.
  fs::path path;
  /// A new policy with default settings, and optionally the weights of `pretrained_path`.
  std::string type;
  fs::path pretrained_path;
  std::string size;
  std::string device = "auto";
  /// The flags that belong to the policy's type, such as `n_action_steps`.
  Json settings = Json::object();
  /// The files that gave some of those, by key, for messages.
  std::map<std::string, std::string> setting_sources;
  /// Of a checkpoint on the Hub.
  std::string pretrained_revision;
  /// Which statistics to use, of a checkpoint that has several robots'.
  std::string unnorm_key;
  /// The base model of a PEFT adapter, in place of the one that it names.
  std::string adapter_base;
  /// For training. Its flags are a group of their own: `options.group("peft", policy.peft)`.
  PeftOptions peft;
  bool gradient_checkpointing = false;
  std::int64_t gradient_checkpointing_stride = 1;
  /// No flag.
  Deployment deployment;

  void describe(Options& options);
  /// For `BlockSet::recompute_every`.
  [[nodiscard]] std::int64_t recomputation_stride() const {
    return gradient_checkpointing ? gradient_checkpointing_stride : 0;
  }
  /// Whichever of the two paths was given, or an empty one.
  [[nodiscard]] const fs::path& checkpoint() const { return path.empty() ? pretrained_path : path; }
};

enum class PolicyUse : std::uint8_t { kInference, kTraining };

/// Everything but the weights: cheap to make, so that inputs are checked before the slow part.
class PolicyPlan {
 public:
  PolicyPlan() = default;
  PolicyPlan(const PolicyPlan&) = delete;
  PolicyPlan& operator=(const PolicyPlan&) = delete;
  virtual ~PolicyPlan() = default;

  [[nodiscard]] virtual const PolicySpec& spec() const = 0;
  /// The size of the weights and of AdamW's state for those that are trained.
  [[nodiscard]] virtual std::int64_t checkpoint_bytes() const = 0;
  /// Of a new model: what does not start at random ("the backbone, from NAME"), or nothing.
  [[nodiscard]] virtual std::string pretrained_part() const { return {}; }
  /// Those of the policy that `build` will return, not yet loaded. Only until then.
  [[nodiscard]] virtual ParameterSet& parameters() = 0;
  /// Loads the weights, or draws them from `seed` where there is no checkpoint. Call it once.
  /// A policy built for inference has packed weights, and can be neither trained nor saved.
  virtual std::unique_ptr<Policy> build(PolicyUse use, std::uint64_t seed) = 0;
  /// In place of `build`, within a `Rehearsal`: for training, with no weight read or drawn.
  virtual std::unique_ptr<Policy> build_hollow() = 0;
  /// In place of `build`: writes the checkpoint as an ordinary policy folder, with any adapter
  /// merged in, holding one tensor at a time. The folders are as in `Policy::save`.
  virtual void write_merged(const fs::path& folder, const fs::path& final_folder) const = 0;
};

/// A robot of a mixture, and the renaming that its first dataset needed.
struct TrainingRobot {
  std::string name;
  RenameMap rename_map;
  /// As in `TrainingData`.
  std::vector<bool> action_mask;
};

/// What a policy is about to be trained on, under the dataset's own names.
struct TrainingData {
  Features features;
  Statistics statistics;
  std::vector<std::string> tasks;
  /// Of a mixture. Its features have the policy's names already, and its state and action are the
  /// first robot's. If there are several, `statistics` also has each one's: see `statistics_key`.
  std::vector<TrainingRobot> robots;
  /// What to add to the message that the state or the action is missing.
  std::string advice;
  /// The key under which OpenVLA saves the statistics.
  std::string name = "dataset";
  /// The action's values that OpenVLA normalises, or empty for all.
  std::vector<bool> action_mask;
};

/// The checkpoint at `options.path`, with the statistics that it was trained with. `rename_map`,
/// if given, replaces the saved one.
std::unique_ptr<PolicyPlan> plan_policy(const PolicyOptions& options,
                                        const std::optional<RenameMap>& rename_map);

/// A new policy, or a checkpoint to fine-tune, that takes its statistics from `data`.
std::unique_ptr<PolicyPlan> plan_policy(const PolicyOptions& options,
                                        const std::optional<RenameMap>& rename_map,
                                        const TrainingData& data);

/// `--help` for the flags of every policy type.
std::string policy_settings_help();

}  // namespace sinew
