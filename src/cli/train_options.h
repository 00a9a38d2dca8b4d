#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "cli/command.h"
#include "cli/remote.h"
#include "data/options.h"
#include "device/runtime.h"
#include "doctor/options.h"
#include "envs/registry.h"
#include "eval/evaluate.h"
#include "parallel/launch.h"
#include "policies/feature_cache.h"
#include "policies/registry.h"
#include "train/checkpoint_series.h"
#include "train/learner.h"
#include "train/memory_estimate.h"
#include "train/ppo/options.h"
#include "train/profile/profiler.h"
#include "train/weight_average.h"

namespace sinew {

/// The flags of `sinew train`, with LeRobot's defaults.
struct TrainOptions {
  std::string algorithm = "imitation";
  DatasetOptions dataset;
  PolicyOptions policy;
  FeatureCacheOptions feature_cache;
  RenameMap rename_map;
  fs::path output_dir;
  std::string job_name;
  /// `--resume` as it was given, and whether the run does go on from a checkpoint.
  std::string resume_mode = "false";
  bool resume = false;
  std::uint64_t seed = 1000;
  std::int64_t steps = 100'000;
  std::int64_t batch_size = 8;
  std::int64_t gradient_accumulation_steps = 1;
  std::int64_t global_batch_size = 0;
  std::string parallel = "ddp";
  std::int64_t log_freq = 200;
  bool tensorboard = true;
  bool save_checkpoint = true;
  std::int64_t save_freq = 20'000;
  RetentionOptions retention;
  RemoteOptions remote;
  EmaOptions ema;
  std::int64_t eval_steps = 0;
  std::int64_t max_eval_samples = 0;
  std::int64_t env_eval_freq = 20'000;
  EnvOptions env;
  EvalOptions eval;
  bool use_policy_training_preset = true;
  Recipe recipe;
  ppo::Settings ppo;
  RuntimeOptions runtime;
  LaunchOptions launch;
  doctor::QuickOptions doctor;
  ProfileOptions profile;
  MemoryOptions memory;

  /// Not flags: the checkpoint that the run continues from, if it does, and whether `recipe` is the
  /// user's wish, as opposed to a default or the record of an earlier run.
  fs::path resumed_checkpoint;
  bool has_own_recipe = false;
  /// Keeps `resumed_checkpoint` from being deleted, on a node to which it was sent.
  std::shared_ptr<const fs::path> shared_checkpoint;
  /// On the leader: the last checkpoint in `output_dir` when the flags were read, if any.
  fs::path last_at_start;
  /// The command's, which `RunFolder` starts.
  Remote* mirror = nullptr;

  [[nodiscard]] bool is_ppo() const { return algorithm == "ppo"; }
  [[nodiscard]] bool resumes_automatically() const { return resume_mode == "auto"; }

  void describe(Options& options);
};

/// Whether the command will write to `--output_dir`, which must then be new.
enum class TrainOutput : std::uint8_t { kRun, kNone };

/// The options of a new run or, with `--resume`, those saved in the checkpoint under the flags.
/// Empty if the help was printed instead.
std::optional<TrainOptions> parse_train_options(Arguments arguments,
                                                TrainOutput output = TrainOutput::kRun);

}  // namespace sinew
