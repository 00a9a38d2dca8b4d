#include "policies/checkpoint_folder.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/text.h"
#include "policies/adapter.h"
#include "policies/mlp/config.h"
#include "policies/mlp/saved.h"
#include "storage/bucket_copy.h"

namespace sinew {
namespace {

constexpr std::array<std::string_view, 3> kPolicyPlaces{"", "pretrained_model/",
                                                        "checkpoints/last/pretrained_model/"};

/// Leaves out what only training or people need, such as optimizer state and videos.
constexpr std::array<std::string_view, 16> kPolicyFiles{"*.safetensors",
                                                        "*.safetensors.index.json",
                                                        "*--*_checkpoint.pt",
                                                        "adapter_config.json",
                                                        "policy_*.json",
                                                        "sinew*.json",
                                                        "assets/**norm_stats.json",
                                                        "tokenizer*",
                                                        "special_tokens_map.json",
                                                        "*/tokenizer*",
                                                        "*/special_tokens_map.json",
                                                        "*/*.model",
                                                        "*/config.json",
                                                        "config.json",
                                                        "preprocessor_config.json",
                                                        "dataset_statistics.json"};

constexpr const char* kOpenVlaType = "openvla";
constexpr const char* kOftAdapterFolder = "lora_adapter";
constexpr const char* kLatestPrismaticFile = "checkpoints/latest-checkpoint.pt";

bool holds(const fs::path& folder, const fs::path& name) {
  std::error_code error;
  return fs::exists(folder / name, error);
}

/// Prismatic names its files by their steps, and seldom marks the latest.
fs::path latest_prismatic_file(const fs::path& run) {
  if (holds(run, kLatestPrismaticFile)) return run / kLatestPrismaticFile;
  fs::path latest;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(run / "checkpoints", ignored)) {
    const fs::path& file = entry.path();
    if (file.extension() == ".pt" && file.filename().native().starts_with("step-")) {
      latest = std::max(latest, file);
    }
  }
  if (latest.empty()) {
    fail(
        "{} is a run of Prismatic, but has neither {} nor checkpoints/step-*.pt. Name its .pt "
        "file.",
        run, kLatestPrismaticFile);
  }
  return latest;
}

/// Other programs' checkpoints are told by which files they have, and keep some outside their path.
void fetch_foreign_checkpoint(ModelSource source, const fs::path& top) {
  if (top.extension() == ".pt") {
    fetch_neighbours(source.name, {"cfgs.pkl", "config.json", "dataset_statistics.json",
                                   "../config.json", "../dataset_statistics.json"});
  } else if (top.filename() == kOftAdapterFolder) {
    source.name.resize(source.name.rfind(kOftAdapterFolder));
    source.files = {"dataset_statistics.json", "*--*_checkpoint.pt"};
    locate_model(source);
  } else if (std::ranges::none_of(kPolicyPlaces, [&](std::string_view below) {
               return holds(top / below, "config.json");
             })) {
    source.files = {"model_*.pt",
                    "cfgs.pkl",
                    "metadata.pt",
                    "params/_METADATA",
                    fmt::format("{}/*", kOftAdapterFolder),
                    "dataset_statistics.json",
                    "*--*_checkpoint.pt"};
    locate_model(source);
  }
}

}  // namespace

CheckpointFolder::CheckpointFolder(ModelSource source) : source_(std::move(source)) {
  // openpi's own trainer writes no config, and its statistics give it away.
  source_.files = {fmt::format("{}config.json|assets/**norm_stats.json|adapter_config.json",
                               fmt::join(kPolicyPlaces, "config.json|"))};
  const fs::path top = locate_model(source_);
  if (is_object_url(source_.name)) fetch_foreign_checkpoint(source_, top);
  if (const std::optional<fs::path> file = mlp::find_single_file(top)) {
    path_ = *file;
    type_ = mlp::kType;
    return;
  }
  if (top.extension() == ".pt" && !fs::is_directory(top)) {
    path_ = top;
    type_ = kOpenVlaType;
    return;
  }
  const auto* place = std::ranges::find_if(
      kPolicyPlaces, [&](std::string_view below) { return holds(top / below, "config.json"); });
  if (place != kPolicyPlaces.end()) below_ = *place;
  path_ = top / below_;
  if (place != kPolicyPlaces.end()) {
    read_type();
    return;
  }
  if (find_bare_adapter(top)) return;
  if (holds(top, "params") && !holds(top, "model.safetensors")) {
    fail(
        "{} is a JAX checkpoint of openpi. Convert it with openpi's "
        "examples/convert_jax_model_to_pytorch.py, and copy its `assets` folder along.",
        top);
  }
  is_openpi_ = holds(top, "assets") || holds(top, "metadata.pt");
  if (!is_openpi_) {
    fail(
        "{} has no config.json. {} must be a policy's folder, such as "
        "OUTPUT_DIR/checkpoints/last/pretrained_model.",
        source_.name, source_.what);
  }
  type_ = "pi05";
}

void CheckpointFolder::read_type() {
  const fs::path path = path_ / "config.json";
  const Json config = read_json(path);
  type_ = json_get_or<std::string>(config, "type", "", path.string());
  is_prismatic_run_ =
      type_.empty() && (config.contains(Json::json_pointer("/vla/base_vlm")) ||
                        config.contains(Json::json_pointer("/model/llm_backbone_id")));
  if (is_prismatic_run_ ||
      (type_.empty() && json_get_or<std::string>(config, "model_type", "", "") == kOpenVlaType)) {
    type_ = kOpenVlaType;
  }
  is_openpi_ = type_.empty() && config.contains("action_horizon");
  if (is_openpi_) type_ = "pi05";
}

bool CheckpointFolder::find_bare_adapter(const fs::path& top) {
  const std::string below =
      holds(top, kOftAdapterFolder) ? kOftAdapterFolder + std::string("/") : "";
  const fs::path path = top / below / Adapter::kConfigFile;
  if (!holds(top / below, Adapter::kConfigFile)) return false;
  // PEFT notes the base's class.
  const Json origin = json_get_or(read_json(path), "auto_mapping", Json::object(), path.string());
  const auto base = json_get_or<std::string>(origin, "base_model_class", "", path.string());
  if (!lower_case(base).starts_with(kOpenVlaType)) return false;
  below_ = below;
  path_ = top / below_;
  type_ = kOpenVlaType;
  return true;
}

const fs::path& CheckpointFolder::complete() {
  if (!fs::is_directory(path_)) return path_;
  if (is_prismatic_run_) {
    source_.files = {fmt::format("{}|checkpoints/step-*.pt", kLatestPrismaticFile),
                     "dataset_statistics.json"};
    path_ = latest_prismatic_file(locate_model(source_));
    return path_;
  }
  source_.files.clear();
  for (const std::string_view pattern : kPolicyFiles) {
    source_.files.push_back(fmt::format("{}{}", below_, pattern));
  }
  path_ = locate_model(source_) / below_;
  return path_;
}

fs::path run_folder_of(const fs::path& checkpoint) {
  const bool is_file = !fs::is_directory(checkpoint);
  const fs::path whole = fs::absolute(is_file ? checkpoint : checkpoint / "").lexically_normal();
  const fs::path folder = whole.parent_path();
  const bool is_nested = folder.filename() == (is_file ? "checkpoints" : kOftAdapterFolder);
  return is_nested ? folder.parent_path() : folder;
}

}  // namespace sinew
