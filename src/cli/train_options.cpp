#include "cli/train_options.h"

#include <algorithm>

#include "base/speedup_record.h"
#include "base/text.h"
#include "base/versioned.h"
#include "cli/algorithm_flags.h"
#include "cli/ranks.h"
#include "cli/run_folder.h"
#include "cli/saved_options.h"
#include "parallel/world.h"
#include "policies/common_config.h"
#include "storage/hub.h"
#include "storage/hub_cache.h"
#include "storage/object_store.h"
#include "train/checkpoints.h"

namespace sinew {
namespace {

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
  for (const char* name : {"momentum", "dampening", "nesterov", "soft_prompt_lr_scale",
                           "soft_prompt_warmup_lr_scale", "optimizer_groups"}) {
    options.fixed(fmt::format("optimizer.{}", name), nullptr,
                  "Sinew's optimizers are adamw, adam and muon.");
  }
  for (const char* name : {"scheduler.num_vqvae_training_steps", "scheduler.num_cycles"}) {
    options.fixed(name, nullptr, "Sinew has neither VQ-BeT nor its schedule.");
  }
  options.fixed("use_rabc", false, "leave it out to weight all samples equally.");
  options.fixed("sample_weighting", nullptr, "leave it out to weight all samples equally.");
  options.fixed("reward_model", nullptr, "Sinew trains policies only.");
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
  // Before the flags can lead the ranks different ways.
  require_same_flags(options);
  config_path = options.config_path();
  chosen.has_own_recipe = is_recipe_given(options);
  return chosen;
}

/// A bare `--resume` means true, as any boolean does, although the flag also takes a word.
std::vector<std::string> with_resume_value(Arguments arguments) {
  std::vector<std::string> all(arguments.begin(), arguments.end());
  for (std::size_t i = 0; i < all.size(); ++i) {
    const bool has_value =
        i + 1 < all.size() && !all[i + 1].starts_with("--") && !trim(all[i + 1]).empty();
    if (all[i] == "--resume" && !has_value) all[i] += "=true";
  }
  return all;
}

/// Settles `flags.resume`. The options file may ask for it too, and name a bucket, and for `auto`
/// name the folder.
void peek_at_resuming(TrainOptions& flags, Arguments arguments, const fs::path& config_path) {
  const auto settle = [&flags] {
    if (flags.resumes_automatically()) return;
    try {
      flags.resume = json_as<bool>(flags.resume_mode, "--resume");
    } catch (const Error&) {
      fail_usage("--resume is \"{}\". It must be true, false or auto.", flags.resume_mode);
    }
  };
  settle();
  if (flags.resume || !fs::exists(config_path)) return;
  fs::path output_dir;
  std::string device = flags.policy.device;
  Json others = Json::object();
  Options options;
  options.add("resume", flags.resume_mode, "");
  options.add("output_dir", output_dir, "").alias(kModelArtsOutput);
  options.group("remote", flags.remote);
  options.group("remote", store_options());
  options.add("policy.device", device, "");
  options.rest(others);
  options.parse(arguments);
  settle();
  if (!flags.resumes_automatically()) return;
  flags.output_dir = output_dir;
  flags.policy.device = device;
}

/// The options that LeRobot's file would refuse, if `config_path` is one of ours.
void apply_own_file(Options& options, TrainOptions& chosen, const TrainOptions& flags,
                    const fs::path& config_path) {
  const fs::path own = config_path.parent_path() / kOwnOptionsFile;
  if (config_path.filename() != kSavedOptionsFile || !fs::exists(own)) return;
  Json values = read_versioned_json(own, kOwnOptionsVersion);
  values.erase("version");
  if (!flags.policy.path.empty()) values["policy"].erase("size");
  options.apply(values, own.string());
  inherit_speedups(chosen.runtime.opt);
}

/// Somebody else wrote them, so they may not say where the user's buckets are.
fs::path fetch_published_options(const std::string& name) {
  const fs::path folder = locate_model(
      {.name = name, .what = "--config_path", .files = {kSavedOptionsFile, kOwnOptionsFile}});
  for (const char* file : {kSavedOptionsFile, kOwnOptionsFile}) {
    if (!fs::exists(folder / file)) continue;
    const Json values = read_json(folder / file);
    for (const auto& [key, value] : values.items()) {
      if (key != "remote" && !key.starts_with("remote.")) continue;
      fail_usage(
          "{} of {} sets `{}`, which could send your run or your requests to another server. If "
          "you trust it, read {} and pass that as --config_path.",
          file, name, key, folder / kSavedOptionsFile);
    }
  }
  return folder / kSavedOptionsFile;
}

void settle_recipe(const Options& options, TrainOptions& chosen, const TrainOptions& flags,
                   const fs::path& config_path) {
  // A saved recipe goes out of date when a flag changes the preset that it was made from.
  const bool is_outdated =
      config_path.filename() == kSavedOptionsFile && !flags.policy.settings.empty();
  chosen.has_own_recipe = is_outdated ? flags.has_own_recipe : is_recipe_given(options);
  // LeRobot saves a run without a schedule as null.
  if (config_path.filename() == kSavedOptionsFile && !is_group_given(options, "scheduler")) {
    chosen.recipe.schedule.type = "none";
  }
  // LeRobot's default depends on the type.
  if (chosen.recipe.optimizer.type == "adam" && !options.given("optimizer.weight_decay")) {
    chosen.recipe.optimizer.weight_decay = 0;
  }
  chosen.recipe.optimizer.uses_groups = chosen.use_policy_training_preset;
  if (!chosen.use_policy_training_preset &&
      !(is_group_given(options, "optimizer") && is_group_given(options, "scheduler"))) {
    fail_usage("--use_policy_training_preset=false needs both --optimizer.* and --scheduler.*.");
  }
}

void adopt_resumed_policy(TrainOptions& chosen, const TrainOptions& flags) {
  // A finished run needs no more than its policy.
  if (const auto record = CheckpointRecord::read(chosen.resumed_checkpoint);
      record && record->step < chosen.steps && world().is_leader()) {
    check_checkpoint_files(chosen.resumed_checkpoint);
  }
  // What only repeats the checkpoint's config is no override of its processors. The checkpoint has
  // its own copy of the tokenizer, and may have been saved on another device.
  Json saved = saved_policy_flags(chosen.resumed_checkpoint / kPolicyFolder);
  if (const auto type = json_get_or(saved, "type", chosen.policy.type, "config.json");
      flags.resumes_automatically() && type != chosen.policy.type) {
    fail_usage("{} holds a run of {}, and --policy.type is {}. Name another --output_dir.",
               chosen.output_dir, type, chosen.policy.type);
  }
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
                   .setting_sources = chosen.policy.setting_sources,
                   .adapter_base = flags.policy.adapter_base,
                   .peft = chosen.policy.peft,
                   .gradient_checkpointing = chosen.policy.gradient_checkpointing,
                   .gradient_checkpointing_stride = chosen.policy.gradient_checkpointing_stride};
  chosen.policy.peft.is_resumed = true;
}

CommandHelp train_help() {
  return {.usage =
              "sinew train --dataset.root=DIR (--policy.type=T | --policy.path=DIR) [FLAGS]\n"
              "       sinew train --algorithm=ppo --env.type=E [FLAGS]",
          .summary =
              "Trains a policy by imitation or by reward. It takes lerobot-train's flags and "
              "writes its output folder, plus metrics.jsonl. Ctrl-C and SIGTERM save and stop.",
          .more = policy_settings_help() + env_settings_help()};
}

}  // namespace

void TrainOptions::describe(Options& options) {
  options
      .add("algorithm", algorithm,
           "imitation learns from --dataset.*; ppo learns from the rewards of --env.type")
      .one_of({"imitation", "ppo"});
  options.group("dataset", dataset);
  options.group("policy", policy);
  options.group("peft", policy.peft);
  options.add("rename_map", rename_map, "from the dataset's feature names to the policy's");
  options.add("output_dir", output_dir, "a new folder; by default outputs/train/DATE/TIME_JOB")
      .alias(kModelArtsOutput);
  options.add("job_name", job_name, "names the default output folder");
  options.add("resume", resume_mode,
              "true continues the run of --config_path, or the one in --output_dir; auto continues "
              "the one in --output_dir if there is one, and else starts it");
  options.add("seed", seed, "decides new weights, data order, augmentation and noise");
  options.add("steps", steps, "optimizer steps in all; under ppo, rollouts with their updates")
      .at_least(1)
      .at_most(4e9);
  options.add("batch_size", batch_size, "samples per batch on each rank")
      .at_least(1)
      .at_most(65536);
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
  options.add("tensorboard", tensorboard, "write metrics and rollouts' frames as event files too");
  options.add("save_checkpoint", save_checkpoint, "whether to save at all");
  options.add("save_freq", save_freq, "steps between checkpoints; the last step is always saved");
  retention.describe(options);
  options.group("remote", remote);
  options.group("remote", store_options());
  options.group("ema", ema);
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
  options.group("ppo", ppo);
  profile.describe(options);
  runtime.describe(options);
  launch.describe(options);
  options.group("doctor", doctor);
  memory.describe(options);
  describe_lerobot_only(options);
}

std::optional<TrainOptions> parse_train_options(Arguments arguments, TrainOutput output) {
  TrainOptions chosen;
  Options options;
  chosen.describe(options);
  if (print_help_if_asked(options, arguments, train_help())) return std::nullopt;

  fs::path config_path;
  std::vector<std::string> all = with_resume_value(arguments);
  TrainOptions flags = peek(all, config_path);
  peek_at_resuming(flags, all, config_path);
  if (!flags.resume && is_object_url(config_path.native())) {
    all = with_fetched_config(all);
    flags = peek(all, config_path);
    peek_at_resuming(flags, all, config_path);
  }
  if (const std::string name = config_path.string();
      !flags.resume && !fs::exists(config_path) && is_hub_name(split_revision(name).first)) {
    config_path = fetch_published_options(name);
    all.push_back(fmt::format("--config_path={}", config_path));
  }
  if (output == TrainOutput::kNone) flags.remote = {};
  flags.remote.check();
  const fs::path saved = find_resumed_run(flags, config_path, chosen);
  const fs::path run = chosen.output_dir;
  if (!saved.empty() && flags.resumes_automatically()) {
    // The command's own file counts as its flags do.
    apply_own_file(options, chosen, flags, saved);
    options.apply(read_json(saved), saved.string());
    if (!chosen.dataset.mixture.empty()) chosen.dataset.adopt_sources({});
  } else if (!saved.empty()) {
    config_path = saved;
    all.push_back(fmt::format("--config_path={}", saved));
  }
  apply_own_file(options, chosen, flags, config_path);
  const bool has_saved_mixture = !chosen.dataset.mixture.empty();
  options.parse(all);
  // In LeRobot's file the first dataset stands for the mixture.
  if (config_path.filename() == kSavedOptionsFile &&
      (has_saved_mixture || flags.dataset.is_mixture())) {
    chosen.dataset.adopt_sources(flags.dataset);
  }
  require_same_flags(options);
  fit_to_algorithm(options, chosen);
  if (!saved.empty()) config_path = saved;
  settle_recipe(options, chosen, flags, config_path);
  chosen.ema.check();
  if (flags.resumes_automatically() && !chosen.save_checkpoint) {
    fail_usage("--resume=auto needs checkpoints. Leave out --save_checkpoint=false.");
  }

  chosen.resume_mode = flags.resume_mode;
  // A file that came from elsewhere does not decide where a run is sent.
  chosen.remote = flags.remote;
  chosen.resume = !saved.empty();
  if (!run.empty()) chosen.output_dir = run;
  if (chosen.resume) {
    adopt_resumed_policy(chosen, flags);
    warn_of_other_samples(chosen);
  } else if (output == TrainOutput::kRun) {
    choose_new_folder(chosen);
  }
  return chosen;
}

}  // namespace sinew
