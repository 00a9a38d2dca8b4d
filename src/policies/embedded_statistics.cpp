#include "policies/embedded_statistics.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "policies/policy_features.h"

namespace sinew {
namespace {

constexpr std::string_view kInputsModule = "normalize_inputs.";
constexpr std::string_view kTargetsModule = "normalize_targets.";
constexpr std::string_view kOutputsModule = "unnormalize_outputs.";
constexpr std::string_view kBufferMark = "buffer_";

/// By their spelling in a tensor's name. That cannot be undone, as a name may hold underscores.
std::map<std::string, std::string> features_by_buffer(const Json& config,
                                                      const std::string& source) {
  std::vector<std::string> names{kState, kAction};
  for (const char* key : {"input_features", "output_features"}) {
    for (const Feature& feature :
         features_from_json(json_get_or(config, key, Json(), source), source)) {
      names.push_back(feature.name);
    }
  }
  std::map<std::string, std::string> features;
  for (const std::string& name : names) {
    std::string buffer = name;
    std::ranges::replace(buffer, '.', '_');
    features[buffer] = name;
  }
  return features;
}

/// A tensor is named MODULE.buffer_FEATURE.STATISTIC, or MODULE.ROBOT_buffer_FEATURE.STATISTIC.
void add_statistics(Statistics& statistics, const StoredWeights& weights, std::string_view module,
                    const std::map<std::string, std::string>& features) {
  for (const auto& [name, shape] : weights.shapes()) {
    const std::size_t mark = name.find(kBufferMark);
    const std::size_t dot = name.rfind('.');
    if (!name.starts_with(module) || mark == std::string::npos || dot < mark) continue;
    const std::size_t start = mark + kBufferMark.size();
    const auto feature = features.find(name.substr(start, dot - start));
    if (feature == features.end()) continue;
    const at::Tensor values = at::empty(shape, at::kDouble);
    weights.read_into(name, values);
    if (values.isinf().all().item<bool>()) continue;  // Never set.
    const std::string robot =
        mark > module.size() ? name.substr(module.size(), mark - module.size() - 1) : "";
    const auto* first = values.const_data_ptr<double>();
    statistics[statistics_key(robot, feature->second)][name.substr(dot + 1)].assign(
        first, first + values.numel());
  }
}

}  // namespace

bool is_embedded_statistic(std::string_view tensor_name) {
  return tensor_name.starts_with(kInputsModule) || tensor_name.starts_with(kTargetsModule) ||
         tensor_name.starts_with(kOutputsModule);
}

Processors read_embedded_processors(const fs::path& folder, const StoredWeights& weights) {
  constexpr std::int64_t kUsualTokens = 48;
  const std::string source = (folder / "config.json").string();
  const Json config = read_json(source);
  const auto features = features_by_buffer(config, source);
  const auto modes = json_get<NormalizationModes>(config, "normalization_mapping", source);
  const auto normalizer = [&](std::initializer_list<std::string_view> modules) {
    Statistics statistics;
    for (const auto module : modules) add_statistics(statistics, weights, module, features);
    Normalizer result(modes, statistics, weights.path().string());
    result.set_convention(Normalizer::Convention::kLeRobot03);
    return result;
  };
  // Some published files keep the action's statistics under only one of its two modules.
  return {.normalizer = normalizer({kOutputsModule, kInputsModule, kTargetsModule}),
          .unnormalizer = normalizer({kTargetsModule, kOutputsModule}),
          .tokenizer_name = json_get_or<std::string>(config, "vlm_model_name", "", source),
          .max_tokens = json_get_or(config, "tokenizer_max_length", kUsualTokens, source)};
}

}  // namespace sinew
