#include "policies/adapter.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/log.h"
#include "base/text.h"
#include "base/versioned.h"
#include "policies/name_pattern.h"

namespace sinew {
namespace {

/// With these, the adapted model is not the base's weights plus a product.
constexpr std::array<std::string_view, 10> kRefusedSettings{"alora_invocation_tokens",
                                                            "arrow_config",
                                                            "fan_in_fan_out",
                                                            "kasa_config",
                                                            "layer_replication",
                                                            "target_parameters",
                                                            "trainable_token_indices",
                                                            "use_bdlora",
                                                            "use_qalora",
                                                            "monteclora_config"};

/// These are applied, are shown by the tensors, or matter only to training.
constexpr std::array<std::string_view, 27> kKnownSettings{"alpha_pattern",
                                                          "auto_mapping",
                                                          "base_model_name_or_path",
                                                          "bias",
                                                          "ensure_weight_tying",
                                                          "eva_config",
                                                          "exclude_modules",
                                                          "inference_mode",
                                                          "init_lora_weights",
                                                          "layers_pattern",
                                                          "layers_to_transform",
                                                          "lora_alpha",
                                                          "lora_bias",
                                                          "lora_dropout",
                                                          "megatron_core",
                                                          "modules_to_save",
                                                          "peft_type",
                                                          "peft_version",
                                                          "qalora_group_size",
                                                          "r",
                                                          "rank_pattern",
                                                          "revision",
                                                          "target_modules",
                                                          "task_type",
                                                          "use_dora",
                                                          "use_rslora",
                                                          "velora_config"};

/// PiSSA, OLoRA and the like take the adapter's first value out of the base's weights.
constexpr std::array<std::string_view, 5> kHarmlessStarts{"true", "false", "gaussian", "eva",
                                                          "orthogonal"};

[[noreturn]] void refuse_adapter(const fs::path& source, std::string_view what) {
  fail(
      "{} has {}, which Sinew cannot merge. Merge it with PEFT's merge_and_unload(), and save "
      "the whole policy.",
      source, what);
}

Json read_adapter_config(const fs::path& path) {
  Json config = read_json(path);
  if (const auto type = json_get<std::string>(config, "peft_type", path.string()); type != "LORA") {
    refuse_adapter(path, fmt::format("the peft_type {}", type));
  }
  for (const auto& [key, value] : config.items()) {
    if (value.empty() || value == false) continue;
    const std::string text = value.is_string() ? value.get<std::string>() : dump_json(value);
    if (std::ranges::count(kRefusedSettings, key) > 0 ||
        (key == "init_lora_weights" && std::ranges::count(kHarmlessStarts, text) == 0)) {
      refuse_adapter(path, fmt::format("{} = {}", key, text));
    }
    if (std::ranges::count(kKnownSettings, key) == 0) {
      log::warn("\"{}\" in {} is unknown to this version and has no effect.", key, path);
    }
  }
  return config;
}

/// Until 0.22, PEFT applied the update of an attention's `out_proj` twice. Its development versions
/// stopped with 0.21.1, and before 0.18 it wrote no version.
bool applied_attention_output_twice(const Json& config, const fs::path& source) {
  const auto version = json_get_or<std::string>(config, "peft_version", "0", source.string());
  std::array<int, 3> release{};
  const char* end = version.data() + version.size();
  const char* next = version.data();
  for (int& number : release) {
    next = std::from_chars(next, end, number).ptr;
    if (next != end) ++next;
  }
  const bool is_development = version.find("dev") != std::string::npos;
  return release < (is_development ? std::array{0, 21, 1} : std::array{0, 22, 0});
}

fs::path adapter_weights(const fs::path& folder) {
  fs::path path = folder / Adapter::kWeightFile;
  if (!fs::exists(path) && fs::exists(folder / "adapter_model.bin")) {
    fail(
        "{} holds its adapter as a pickle, which can run code when read. Save it again with "
        "safe_serialization=True.",
        folder);
  }
  return path;
}

/// One key of `alpha_pattern`, which PEFT matches against the end of a module's name.
struct AlphaRule {
  NamePattern modules;
  double alpha;
};

std::vector<AlphaRule> read_alpha_rules(const Json& config, const fs::path& source) {
  constexpr std::size_t kLongestPattern = 512;
  constexpr std::ptrdiff_t kMostRepeats = 4;
  std::vector<AlphaRule> rules;
  const Json patterns = json_get_or(config, "alpha_pattern", Json::object(), source.string());
  for (const auto& [pattern, alpha] : patterns.items()) {
    const std::string what = fmt::format("the alpha_pattern \"{}\"", pattern);
    // Nested or many repeats can take for ever to match.
    const auto is_repeat = [](char c) { return c == '*' || c == '+' || c == '{'; };
    const auto repeats_group = [&](char first, char next) {
      return first == ')' && is_repeat(next);
    };
    if (pattern.size() > kLongestPattern ||
        std::ranges::count_if(pattern, is_repeat) > kMostRepeats ||
        std::ranges::adjacent_find(pattern, repeats_group) != pattern.end()) {
      refuse_adapter(source, what);
    }
    const auto value = json_as<double>(alpha, fmt::format("{}: {}", source, what));
    try {
      rules.push_back(
          {name_pattern(fmt::format(R"((?:.*\.)?(?:{}))", pattern), source.string()), value});
    } catch (const Error&) {
      refuse_adapter(source, what);
    }
  }
  return rules;
}

}  // namespace

Adapter::Adapter(const fs::path& folder)
    : config_path_(folder / kConfigFile),
      config_(read_adapter_config(config_path_)),
      file_(adapter_weights(folder)) {
  for (const auto& [key, entry] : file_.entries()) add_tensor(key);
  if (changes_.empty()) fail("{} holds no tensors. Save the adapter again.", file_.path());
  choose_scales();
}

bool Adapter::is_used_in(const fs::path& folder) {
  if (!fs::exists(folder / kConfigFile)) return false;
  const fs::path config = folder / "config.json";
  return !(fs::exists(folder / "model.safetensors") ||
           fs::exists(folder / "model.safetensors.index.json")) ||
         (fs::exists(config) && json_get_or(read_json(config), "use_peft", false, config.string()));
}

std::string Adapter::base() const {
  return json_get_or<std::string>(config_, "base_model_name_or_path", "", config_path_.string());
}

std::string Adapter::base_revision() const {
  return json_get_or<std::string>(config_, "revision", "", config_path_.string());
}

std::string Adapter::base_fingerprint() const {
  const fs::path path = config_path_.parent_path() / kBaseFile;
  if (!fs::exists(path)) return "";
  return json_get<std::string>(read_versioned_json(path, kBaseFileVersion), "base_fingerprint",
                               path.string());
}

void Adapter::add_tensor(const std::string& key) {
  constexpr std::size_t kLongestName = 512;
  struct Part {
    std::string_view suffix;
    std::string_view target;
    std::string Change::* member;
  };
  constexpr std::array<Part, 6> kParts{{{".lora_A.weight", ".weight", &Change::down},
                                        {".lora_B.weight", ".weight", &Change::up},
                                        {".lora_B.bias", ".bias", &Change::up},
                                        {".lora_embedding_A", ".weight", &Change::down},
                                        {".lora_embedding_B", ".weight", &Change::up},
                                        {".lora_magnitude_vector", ".weight", &Change::magnitude}}};
  if (!key.starts_with(kKeyPrefix) || key.size() > kLongestName) {
    refuse_adapter(file_.path(), fmt::format("the tensor {}", key.substr(0, kLongestName)));
  }
  std::string name = key.substr(kKeyPrefix.size());
  for (const std::string_view wrapper : {"base_layer.", "_orig_mod."}) {
    name = replace_all(name, wrapper, "");
  }
  for (const auto& [suffix, target, member] : kParts) {
    if (!name.ends_with(suffix)) continue;
    Change& change = changes_[name.substr(0, name.size() - suffix.size()).append(target)];
    change.*member = key;
    if (suffix.starts_with(".lora_embedding")) change.is_transposed = true;
    return;
  }
  if (name.find(".lora_") != std::string::npos) {
    refuse_adapter(file_.path(), fmt::format("the tensor {}", key));
  }
  changes_[name].replacement = key;
}

void Adapter::choose_scales() {
  const std::string source = config_path_.string();
  const std::vector<AlphaRule> rules = read_alpha_rules(config_, config_path_);
  const double usual_alpha = json_get_or(config_, "lora_alpha", 8.0, source);
  const bool is_rank_stabilised = json_get_or(config_, "use_rslora", false, source);
  const bool has_magnitudes = json_get_or(config_, "use_dora", false, source);
  for (auto& [name, change] : changes_) {
    if (change.down.empty() && change.up.empty() && change.magnitude.empty()) continue;
    const std::string module = name.substr(0, name.rfind('.'));
    const auto weight = changes_.find(module + ".weight");
    if (weight == changes_.end() || weight->second.down.empty() || weight->second.up.empty() ||
        weight->second.magnitude.empty() == has_magnitudes) {
      fail("{} holds only some of the tensors that {} calls for in {}. Save the adapter again.",
           file_.path(), config_path_.filename(), module);
    }
    if (change.is_transposed && has_magnitudes)
      refuse_adapter(config_path_, "DoRA on an embedding");
    // The tensors show the rank, so `rank_pattern` need not be read.
    const auto& down = file_.entries().at(weight->second.down).shape;
    const auto rank = static_cast<double>(down.empty() ? 1 : down.front());
    const auto rule = std::ranges::find_if(
        rules, [&](const AlphaRule& candidate) { return candidate.modules(module); });
    change.scale = (rule == rules.end() ? usual_alpha : rule->alpha) /
                   (is_rank_stabilised ? std::sqrt(rank) : rank);
    if (change.up.ends_with(".base_layer.out_proj.lora_B.weight") &&
        applied_attention_output_twice(config_, config_path_)) {
      change.up_factor = 2;
    }
  }
}

void Adapter::check(const std::string& name, const std::vector<std::int64_t>& shape) const {
  using Sizes = std::vector<std::int64_t>;
  const Change& change = changes_.at(name);
  if (change.up.empty()) return;
  const Sizes& up = file_.entries().at(change.up).shape;
  Sizes product = up;
  bool fits = true;
  if (!change.down.empty()) {
    // A convolution's `down` has the kernel's shape, and its `up` a kernel of one.
    product = file_.entries().at(change.down).shape;
    fits = product.size() >= 2 && up.size() == product.size() && product[0] > 0 &&
           up[1] == product[0] && c10::multiply_integers(up) == up[0] * up[1];
    if (fits) product[0] = up[0];
    if (change.is_transposed) std::ranges::reverse(product);
  }
  if (fits && !change.magnitude.empty()) {
    fits = c10::multiply_integers(file_.entries().at(change.magnitude).shape) == up[0];
  }
  if (fits && product == shape) return;
  fail(
      "{} does not fit its base model: {} {} cannot update {} {}. Name the model that it was "
      "trained on with --policy.adapter_base.",
      file_.path(), change.up, up, name, shape);
}

void Adapter::merge(const Change& change, const at::Tensor& value) const {
  if (change.up.empty()) return;
  const at::NoGradGuard no_gradients;
  const auto read = [this](const std::string& key) { return file_.read(key).to(at::kFloat); };
  if (change.down.empty()) {
    value.add_(read(change.up), change.scale);
    return;
  }
  const at::Tensor rows = value.view({value.size(0), -1});
  const at::Tensor down = read(change.down).flatten(1);
  const at::Tensor up = read(change.up).flatten(1) * change.up_factor;
  if (change.is_transposed) {
    rows.addmm_(down.t(), up.t(), 1, change.scale);
  } else {
    rows.addmm_(up, down, 1, change.scale);
  }
  if (change.magnitude.empty()) return;
  rows.mul_(read(change.magnitude).view({-1, 1}) / rows.norm(2, 1, /*keepdim=*/true));
}

}  // namespace sinew
