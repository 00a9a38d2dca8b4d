#include "policies/checkpoint_folder.h"

#include <algorithm>
#include <array>

#include "base/json.h"

namespace sinew {
namespace {

constexpr std::array<std::string_view, 3> kPolicyPlaces{"", "pretrained_model/",
                                                        "checkpoints/last/pretrained_model/"};

/// Leaves out what only training or people need, such as optimizer state and videos.
constexpr std::array<std::string_view, 15> kPolicyFiles{"*.safetensors",
                                                        "*.safetensors.index.json",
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

bool holds(const fs::path& folder, const fs::path& name) {
  std::error_code error;
  return fs::exists(folder / name, error);
}

}  // namespace

CheckpointFolder::CheckpointFolder(ModelSource source) : source_(std::move(source)) {
  // openpi's own trainer writes no config, and its statistics give it away.
  source_.files = {fmt::format("{}config.json|assets/**norm_stats.json",
                               fmt::join(kPolicyPlaces, "config.json|"))};
  const fs::path top = locate_model(source_);
  const auto* place = std::ranges::find_if(
      kPolicyPlaces, [&](std::string_view below) { return holds(top / below, "config.json"); });
  if (place != kPolicyPlaces.end()) below_ = *place;
  path_ = top / below_;
  if (place != kPolicyPlaces.end()) {
    read_type();
    return;
  }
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
  if (type_.empty() && json_get_or<std::string>(config, "model_type", "", "") == "openvla") {
    type_ = "openvla";
  }
  is_openpi_ = type_.empty() && config.contains("action_horizon");
  if (is_openpi_) type_ = "pi05";
}

const fs::path& CheckpointFolder::complete() {
  source_.files.clear();
  for (const std::string_view pattern : kPolicyFiles) {
    source_.files.push_back(fmt::format("{}{}", below_, pattern));
  }
  path_ = locate_model(source_) / below_;
  return path_;
}

}  // namespace sinew
