#include "policies/common_config.h"

#include <array>

#include "base/secrets.h"
#include "base/versioned.h"
#include "policies/real_time.h"

namespace sinew {
namespace {

constexpr const char* kExtrasFile = "sinew.json";
constexpr int kExtrasVersion = 1;

struct UnusedKey {
  const char* name;
  const char* advice;
};

constexpr const char* kUploadAdvice =
    "Sinew does not upload. Use `hf upload REPO OUTPUT_DIR/checkpoints/last/pretrained_model`.";
constexpr const char* kPrecisionAdvice =
    "--precision chooses the arithmetic, and weights are saved in float32.";
constexpr const char* kCompileAdvice = "the tuned kernels are on by default. See --opt.*.";

/// In a checkpoint these only record how it was made, so there they get no warning.
constexpr std::array<UnusedKey, 10> kUnusedKeys{{
    {"push_to_hub", kUploadAdvice},
    {"repo_id", kUploadAdvice},
    {"private", kUploadAdvice},
    {"tags", kUploadAdvice},
    {"license", kUploadAdvice},
    {"dtype", kPrecisionAdvice},
    {"use_amp", kPrecisionAdvice},
    {"compile_model", kCompileAdvice},
    {"compile_mode", kCompileAdvice},
    {"use_peft", "it is for a checkpoint that is an adapter. --peft.r=16 starts a new one."},
}};

void apply_saved(const Json& values, const fs::path& path, const Describe& describe) {
  Options options;
  describe(options);
  try {
    options.apply(values, path.string(), Options::Unknown::kWarn);
  } catch (const UsageError& error) {
    throw Error(error.what());  // The fault is the checkpoint's, not the command line's.
  }
}

Json default_rtc_config() {
  RealTimeConfig config;
  Options options;
  config.describe(options);
  return options.to_json();
}

void save_described(Json values, const fs::path& path, const Describe& describe) {
  Options options;
  describe(options);
  values.update(options.to_json());
  // lerobot-eval refuses a policy whose config enables real-time chunking, as the defaults do.
  if (values.contains("rtc_config") && values["rtc_config"] == default_rtc_config()) {
    values.erase("rtc_config");
  }
  write_json(path, redacted_options(std::move(values)));
}

}  // namespace

void CommonConfig::describe_common(Options& options) {
  options.add("input_features", input_features, "cameras and state; by default the dataset's");
  options.add("output_features", output_features, "the action; training takes the dataset's");
  options.add("normalization_mapping", normalization_mapping,
              "per feature type: IDENTITY, MEAN_STD, MIN_MAX, QUANTILES or QUANTILE10");
  describe_unused_keys(options);
}

void describe_unused_keys(Options& options) {
  for (const auto& [name, advice] : kUnusedKeys) options.unused(name, advice);
}

void describe_flow_training(Options& options, TrainingPreset& training) {
  options.add("optimizer_lr", training.lr, "peak learning rate").above(0);
  options.add("optimizer_betas", training.betas, "decay of AdamW's two moments")
      .at_least(0)
      .at_most(0.999999);
  options.add("optimizer_eps", training.eps, "AdamW's epsilon").above(0);
  options.add("optimizer_weight_decay", training.weight_decay, "decoupled weight decay")
      .at_least(0);
  options
      .add("optimizer_grad_clip_norm", training.grad_clip_norm, "largest gradient norm; 0 is none")
      .at_least(0);
  options.add("scheduler_warmup_steps", training.warmup_steps, "steps of linear warm-up")
      .at_least(0);
  options
      .add("scheduler_decay_steps", training.decay_steps,
           "steps of cosine decay; a shorter run shrinks the whole schedule")
      .at_least(1);
  options.add("scheduler_decay_lr", training.decay_lr, "final learning rate").at_least(0);
}

void read_config(const fs::path& folder, const Describe& describe) {
  Json values = read_json(folder / "config.json");
  for (const char* key :
       {"type", "device", "pretrained_path", "pretrained_revision", "gradient_checkpointing"}) {
    values.erase(key);
  }
  for (const UnusedKey& key : kUnusedKeys) values.erase(key.name);
  apply_saved(values, folder / "config.json", describe);
}

void write_config(const fs::path& folder, std::string_view type, const Describe& describe) {
  save_described({{"type", type}, {"n_obs_steps", 1}, {"device", "cpu"}, {"push_to_hub", false}},
                 folder / "config.json", describe);
}

void read_extras(const fs::path& folder, const Describe& describe) {
  const fs::path path = folder / kExtrasFile;
  if (!fs::exists(path)) return;
  Json values = read_versioned_json(path, kExtrasVersion);
  values.erase("version");
  apply_saved(values, path, describe);
}

void write_extras(const fs::path& folder, const Describe& describe) {
  save_described({{"version", kExtrasVersion}}, folder / kExtrasFile, describe);
}

Json saved_policy_flags(const fs::path& folder) {
  Json config = read_json(folder / "config.json");
  config.erase("version");
  if (config.contains("type") || !config.contains("model_type")) return config;
  Json flags{{"type", config["model_type"]}};
  if (fs::exists(folder / kExtrasFile)) {
    flags.update(read_versioned_json(folder / kExtrasFile, kExtrasVersion));
  }
  flags.erase("version");
  return flags;
}

}  // namespace sinew
