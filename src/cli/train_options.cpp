#include "cli/train_options.h"

#include <algorithm>

#include "base/system.h"
#include "base/versioned.h"
#include "storage/hub.h"
#include "storage/hub_cache.h"
#include "train/checkpoints.h"

namespace sinew {
namespace {

constexpr const char* kLeRobotFile = "train_config.json";
constexpr const char* kOwnFile = "sinew_train_config.json";
constexpr int kOwnFileVersion = 1;

void describe_lerobot_only(Options& options) {
  for (const char* name : {"num_workers", "prefetch_factor", "persistent_workers",
                           "dataloader_multiprocessing_context"}) {
    options.unused(name, "data is decoded on threads, ahead of the trainer. Use --threads.");
  }
  options.unused("wandb", "metrics go to OUTPUT_DIR/metrics.jsonl, and `sinew report` plots them.");
  options.unused("tolerance_s", "frames are found by their index. See `sinew dataset check`.");
  options.unused("save_checkpoint_to_hub", "upload a checkpoint with `hf upload`.");
  options.unused("job", "training runs on this machine.");
  options.unused("checkpoint_path", "use --resume=true --config_path=FILE.");
  for (const char* name : {"rabc_progress_path", "rabc_kappa", "rabc_epsilon", "rabc_head_mode"}) {
    options.unused(name, "samples are not weighted.");
  }
  options.fixed("use_rabc", false, "leave it out to weight all samples equally.");
  options.fixed("sample_weighting", nullptr, "leave it out to weight all samples equally.");
  options.fixed("nproc", 1, "this version trains in one process.");
  options.fixed("reward_model", nullptr, "Sinew trains policies only.");
  options.fixed("peft", nullptr, "to train only a part, use --policy.train_expert_only=true.");
}

bool is_group_given(const Options& options, const std::string& group) {
  const Json values = options.to_json();
  return std::ranges::any_of(
      values[group].get_ref<const Json::object_t&>(),
      [&](const auto& member) { return options.given(fmt::format("{}.{}", group, member.first)); });
}

bool is_recipe_given(const Options& options) {
  return is_group_given(options, "optimizer") || is_group_given(options, "scheduler");
}

/// The flags alone, which decide what files come before them. Their warnings come later, once.
TrainOptions peek(Arguments arguments, fs::path& config_path) {
  TrainOptions chosen;
  Options options;
  chosen.describe(options);
  options.parse(arguments, Options::Pass::kFlagsOnly);
  config_path = options.config_path();
  chosen.has_own_recipe = is_recipe_given(options);
  return chosen;
}

void choose_resumed_folders(TrainOptions& chosen, const TrainOptions& flags,
                            const fs::path& config_path) {
  chosen.resumed_checkpoint = fs::canonical(config_path.parent_path() / "..");
  if (!fs::exists(chosen.resumed_checkpoint / kStateFolder)) {
    fail(
        "{} is not in a checkpoint with a {} folder, so there is nothing to resume. To train "
        "those weights in a new run, use --policy.path.",
        config_path, kStateFolder);
  }
  // The saved name may be relative to another folder, or the run may have been moved.
  const fs::path run = chosen.resumed_checkpoint.parent_path().parent_path();
  if (!flags.output_dir.empty()) {
    if (fs::weakly_canonical(flags.output_dir / "") != run / "" &&
        fs::weakly_canonical(flags.output_dir) != run) {
      require_new_folder(flags.output_dir, "--output_dir");
    }
  } else if (chosen.resumed_checkpoint.parent_path().filename() == "checkpoints") {
    chosen.output_dir = run;
  } else {
    fail_usage("{} was moved out of its run. Name a new folder with --output_dir.",
               chosen.resumed_checkpoint);
  }
  // What only repeats the checkpoint's config is no override of its processors. The checkpoint has
  // its own copy of the tokenizer, and may have been saved on another device.
  Json saved = read_json(chosen.resumed_checkpoint / kPolicyFolder / "config.json");
  saved["tokenizer"] = chosen.policy.settings.value("tokenizer", Json());
  for (const auto& [name, value] : saved.items()) {
    if (!flags.policy.settings.contains(name) &&
        chosen.policy.settings.value(name, Json()) == value) {
      chosen.policy.settings.erase(name);
    }
  }
  chosen.policy = {.path = chosen.resumed_checkpoint / kPolicyFolder,
                   .device = flags.policy.device,
                   .settings = chosen.policy.settings,
                   .setting_sources = chosen.policy.setting_sources};
}

}  // namespace

void TrainOptions::describe(Options& options) {
  options.group("dataset", dataset);
  options.group("policy", policy);
  options.add("rename_map", rename_map, "from the dataset's feature names to the policy's");
  options.add("output_dir", output_dir, "a new folder; by default outputs/train/DATE/TIME_JOB");
  options.add("job_name", job_name, "names the default output folder");
  options.add("resume", resume, "continue the run of --config_path, or the one in --output_dir");
  options.add("seed", seed, "decides new weights, data order, augmentation and noise");
  options.add("steps", steps, "optimizer steps in all").at_least(1).at_most(4e9);
  options.add("batch_size", batch_size, "samples per batch on each rank").at_least(1).at_most(65536);
  options.add("gradient_accumulation_steps", gradient_accumulation_steps, "batches per step")
      .at_least(1)
      .at_most(4096);
  options
      .add("global_batch_size", global_batch_size,
           "samples per step on all ranks together, in as many batches as that takes; 0 is "
           "batch_size x gradient_accumulation_steps x ranks")
      .at_least(0)
      .at_most(1e9);
  options
      .add("parallel", parallel,
           "what ranks shard: ddp nothing, zero2 gradients and optimizer state, fsdp weights too")
      .one_of({"ddp", "zero2", "fsdp"});
  options.add("log_freq", log_freq, "steps between lines of metrics.jsonl").at_least(0);
  options.add("save_checkpoint", save_checkpoint, "whether to save at all");
  options.add("save_freq", save_freq, "steps between checkpoints; the last step is always saved");
  options.add("eval_steps", eval_steps, "steps between losses on --dataset.eval_split").at_least(0);
  options.add("max_eval_samples", max_eval_samples, "held-out frames to use; 0 is all").at_least(0);
  options.add("env_eval_freq", env_eval_freq, "steps between rollouts in --env.type; 0 is never")
      .alias("eval_freq");
  options.group("feature_cache", feature_cache);
  options.group("env", env);
  options.group("eval", eval);
  options.add("use_policy_training_preset", use_policy_training_preset,
              "take --optimizer.* and --scheduler.* from --policy.optimizer_* and scheduler_*");
  options.group("optimizer", recipe.optimizer);
  options.group("scheduler", recipe.schedule);
  profile.describe(options);
  runtime.describe(options);
  describe_lerobot_only(options);
}

std::optional<TrainOptions> parse_train_options(Arguments arguments) {
  TrainOptions chosen;
  Options options;
  chosen.describe(options);
  const CommandHelp help{
      .usage = "sinew train --dataset.root=DIR (--policy.type=T | --policy.path=DIR) [FLAGS]",
      .summary =
          "Trains a policy by imitation. It takes lerobot-train's flags and writes its "
          "output folder, plus metrics.jsonl. Ctrl-C and SIGTERM save and stop.",
      .more = policy_settings_help() + env_settings_help()};
  if (print_help_if_asked(options, arguments, help)) return std::nullopt;

  fs::path config_path;
  const TrainOptions flags = peek(arguments, config_path);
  std::vector<std::string> all(arguments.begin(), arguments.end());
  if (flags.resume && config_path.empty()) {
    if (flags.output_dir.empty()) {
      fail_usage(
          "--resume needs the run: add --output_dir=DIR, or --config_path="
          "DIR/checkpoints/last/pretrained_model/train_config.json.");
    }
    config_path = last_checkpoint(flags.output_dir) / kPolicyFolder / kLeRobotFile;
    all.push_back(fmt::format("--config_path={}", config_path));
  }
  if (const std::string name = config_path.string();
      !flags.resume && !fs::exists(config_path) && is_hub_name(split_revision(name).first)) {
    config_path =
        locate_model({.name = name, .what = "--config_path", .files = {kLeRobotFile, kOwnFile}}) /
        kLeRobotFile;
    all.push_back(fmt::format("--config_path={}", config_path));
  }
  if (const fs::path own = config_path.parent_path() / kOwnFile;
      config_path.filename() == kLeRobotFile && fs::exists(own)) {
    Json values = read_versioned_json(own, kOwnFileVersion);
    values.erase("version");
    if (!flags.policy.path.empty()) values["policy"].erase("size");
    options.apply(values, own.string());
  }
  options.parse(all);
  // A saved recipe goes out of date when a flag changes the preset that it was made from.
  const bool is_outdated = config_path.filename() == kLeRobotFile && !flags.policy.settings.empty();
  chosen.has_own_recipe = is_outdated ? flags.has_own_recipe : is_recipe_given(options);
  // LeRobot saves a run without a schedule as null.
  if (config_path.filename() == kLeRobotFile && !is_group_given(options, "scheduler")) {
    chosen.recipe.schedule.type = "none";
  }
  chosen.recipe.optimizer.uses_groups = chosen.use_policy_training_preset;
  if (!chosen.use_policy_training_preset &&
      !(is_group_given(options, "optimizer") && is_group_given(options, "scheduler"))) {
    fail_usage("--use_policy_training_preset=false needs both --optimizer.* and --scheduler.*.");
  }

  if (chosen.resume) {
    choose_resumed_folders(chosen, flags, fs::absolute(config_path));
    return chosen;
  }
  if (chosen.job_name.empty()) {
    chosen.job_name = chosen.policy.type.empty() ? "finetune" : chosen.policy.type;
  }
  if (chosen.output_dir.empty()) {
    chosen.output_dir = "outputs/train/" + local_time("%Y-%m-%d/%H-%M-%S_") + chosen.job_name;
  }
  require_new_folder(chosen.output_dir,
                     fs::exists(chosen.output_dir / "checkpoints/last")
                         ? "--output_dir, or continue that run with --resume=true"
                         : "--output_dir");
  return chosen;
}

void save_train_options(TrainOptions options, const fs::path& policy_folder) {
  options.resume = false;
  if (!options.dataset.root.empty()) options.dataset.root = fs::absolute(options.dataset.root);
  Options declared;
  options.describe(declared);
  Json own = declared.to_json();

  Json lerobot{{"dataset", options.dataset.to_lerobot_json()},
               {"policy", read_json(policy_folder / "config.json")}};
  if (const fs::path& base = options.policy.checkpoint(); !base.empty()) {
    lerobot["policy"]["pretrained_path"] = fs::exists(base) ? fs::absolute(base) : base;
  }
  for (const char* key : {"rename_map", "output_dir", "job_name", "resume", "seed", "steps",
                          "batch_size", "log_freq", "save_checkpoint", "save_freq", "eval_steps",
                          "max_eval_samples", "env_eval_freq", "use_policy_training_preset"}) {
    lerobot[key] = own[key];
    own.erase(key);
  }
  lerobot["scheduler"] = options.recipe.schedule.to_lerobot_json();
  if (options.recipe.optimizer.type != "muon") {
    lerobot["optimizer"] = own["optimizer"];
    own.erase("optimizer");
  }
  for (const char* group : {"dataset", "policy"}) {
    for (const auto& [key, value] : lerobot[group].items()) own[group].erase(key);
  }
  own["policy"].erase("path");
  // A profile is of one command, not of every run that goes on from this checkpoint.
  for (const char* part : {"", "-wait", "-warmup", "-active", "-repeat"}) {
    own.erase(fmt::format("profile{}", part));
  }
  own["version"] = kOwnFileVersion;
  write_json(policy_folder / kLeRobotFile, lerobot);
  write_json(policy_folder / kOwnFile, own);
}

}  // namespace sinew
