#include "cli/saved_options.h"

#include "base/log.h"
#include "base/secrets.h"
#include "base/speedup_record.h"
#include "cli/algorithm_flags.h"
#include "cli/train_options.h"
#include "policies/common_config.h"
#include "train/checkpoints.h"

namespace sinew {

void save_train_options(TrainOptions options, const fs::path& policy_folder) {
  options.runtime.opt = settled_speedups();
  options.dataset = options.dataset.for_saving();
  Options declared;
  options.describe(declared);
  Json own = declared.to_json();
  own["resume"] = false;
  own.erase("remote");
  LaunchOptions::erase_from(own);
  own.erase("doctor");
  for (const char* key : MemoryOptions::kKeys) own.erase(key);

  Json lerobot{{"dataset", options.dataset.to_lerobot_json()},
               {"policy", saved_policy_flags(policy_folder)}};
  if (const fs::path& base = options.policy.checkpoint(); !base.empty()) {
    lerobot["policy"]["pretrained_path"] = fs::exists(base) ? fs::absolute(base) : base;
  }
  for (const char* key : {"rename_map", "output_dir", "job_name", "resume", "seed", "steps",
                          "batch_size", "log_freq", "save_checkpoint", "save_freq", "eval_steps",
                          "max_eval_samples", "env_eval_freq", "use_policy_training_preset"}) {
    lerobot[key] = own[key];
    own.erase(key);
  }
  lerobot["peft"] = options.policy.peft.to_lerobot_json();
  own.erase("peft");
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
  own["version"] = kOwnOptionsVersion;
  for (Json* file : {&lerobot, &own}) drop_other_algorithm(*file, options);
  write_json(policy_folder / kSavedOptionsFile, redacted_options(lerobot));
  write_json(policy_folder / kOwnOptionsFile, redacted_options(own));
}

void warn_of_other_samples(const TrainOptions& options) {
  Json saved = Json::object();
  for (const char* file : {kSavedOptionsFile, kOwnOptionsFile}) {
    const fs::path path = options.resumed_checkpoint / kPolicyFolder / file;
    if (!fs::exists(path)) continue;
    const Json group = json_get_or(read_json(path), "dataset", Json(), path.string());
    if (group.is_object()) saved.update(group);
  }
  DatasetOptions dataset = options.dataset.for_saving();
  Options declared;
  dataset.describe(declared);
  const Json present = declared.to_json();
  std::vector<std::string> changed;
  for (const std::string name :
       {"episodes", "eval_split", "split", "mapping", "skip_unlabeled", "state", "action"}) {
    // In LeRobot's file, the episodes of a mixture are those of its first dataset.
    if (name == "episodes" && options.dataset.is_mixture()) continue;
    // The order of a map's keys means nothing.
    if (saved.contains(name) && nlohmann::json(saved[name]) != nlohmann::json(present.at(name))) {
      changed.push_back("--dataset." + name);
    }
  }
  if (changed.empty()) return;
  log::warn(
      "The run goes on with other samples than it began with ({} changed), but keeps its "
      "statistics. To fine-tune on other data, start a new run with --policy.path={}.",
      fmt::join(changed, " and "), options.resumed_checkpoint / kPolicyFolder);
}

}  // namespace sinew
