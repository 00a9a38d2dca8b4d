#include "policies/smolvla/backbone.h"

#include <algorithm>
#include <array>

#include "policies/smolvla/config.h"
#include "storage/hub.h"
#include "storage/hub_cache.h"

namespace sinew::smolvla {
namespace {

constexpr const char* kDescriptionFolder = "backbone";
constexpr const char* kBackboneFlag = "--policy.vlm_model_name";
constexpr std::array<std::string_view, 2> kPublishedBackbones{
    kDefaultBackbone, "HuggingFaceTB/SmolVLM2-500M-Instruct"};

/// One part of config.json. transformers leaves out the values that equal its own defaults.
class ConfigPart {
 public:
  ConfigPart(Json values, std::string source)
      : values_(std::move(values)), source_(std::move(source)) {}

  [[nodiscard]] ConfigPart part(const char* key) const {
    return {json_get<Json>(values_, key, source_), fmt::format("{}: {}", source_, key)};
  }

  [[nodiscard]] std::int64_t size(const char* key, std::int64_t fallback,
                                  std::int64_t largest = 1 << 20) const {
    const std::int64_t value =
        json_get_or<std::optional<std::int64_t>>(values_, key, {}, source_).value_or(fallback);
    if (value < 1 || value > largest) {
      fail("{}: {} is {}, but must be from 1 to {}. Restore the file.", source_, key, value,
           largest);
    }
    return value;
  }

  template <class T>
  [[nodiscard]] T get(const char* key, const T& fallback) const {
    return json_get_or(values_, key, fallback, source_);
  }

  template <class T>
  void require(const char* key, const T& expected) const {
    if (get(key, expected) == expected) return;
    fail("{}: {} is {}, and Sinew runs only backbones that have {}. Name a SmolVLM2 with {}.",
         source_, key, get(key, expected), expected, kBackboneFlag);
  }

 private:
  Json values_;
  std::string source_;
};

BackboneSizes read_backbone_sizes(const fs::path& path) {
  constexpr std::int64_t kDeepest = 256;
  const ConfigPart whole(read_json(path), path.string());
  if (whole.get<std::string>("model_type", "") != "idefics3") {
    whole.require<std::string>("model_type", "smolvlm");
  }
  const ConfigPart vision = whole.part("vision_config");
  const ConfigPart text = whole.part("text_config");
  vision.require<std::string>("hidden_act", "gelu_pytorch_tanh");
  vision.require("layer_norm_eps", 1e-6);
  text.require<std::string>("model_type", "llama");
  text.require<std::string>("hidden_act", "silu");
  text.require("attention_bias", false);
  text.require("mlp_bias", false);

  BackboneSizes sizes{.vision = {.image_size = vision.size("image_size", 224),
                                 .patch_size = vision.size("patch_size", 32),
                                 .width = vision.size("hidden_size", 1152),
                                 .depth = vision.size("num_hidden_layers", 12, kDeepest),
                                 .mlp_width = vision.size("intermediate_size", 3072),
                                 .heads = vision.size("num_attention_heads", 16)},
                      .shuffle = whole.size("scale_factor", 2, kDeepest),
                      .vocabulary = text.size("vocab_size", 32000)};
  sizes.vision.position_grid = sizes.vision.grid();
  LlamaSizes& llama = sizes.text;
  llama.width = text.size("hidden_size", 4096);
  llama.depth = text.size("num_hidden_layers", 32, kDeepest);
  llama.mlp_width = text.size("intermediate_size", 11008);
  llama.heads = text.size("num_attention_heads", 32);
  llama.kv_heads = text.size("num_key_value_heads", llama.heads);
  llama.head_dim = text.size("head_dim", llama.width / llama.heads);
  llama.norm_eps = text.get("rms_norm_eps", 1e-6);
  return sizes;
}

Json backbone_config(const BackboneSizes& sizes) {
  const SiglipSizes& vision = sizes.vision;
  const LlamaSizes& text = sizes.text;
  return {{"model_type", "smolvlm"},
          {"scale_factor", sizes.shuffle},
          {"tie_word_embeddings", false},
          {"pad_token_id", nullptr},
          {"vision_config",
           {{"image_size", vision.position_grid * vision.patch_size},
            {"patch_size", vision.patch_size},
            {"hidden_size", vision.width},
            {"num_hidden_layers", vision.depth},
            {"intermediate_size", vision.mlp_width},
            {"num_attention_heads", vision.heads}}},
          {"text_config",
           {{"model_type", "llama"},
            {"vocab_size", sizes.vocabulary},
            {"hidden_size", text.width},
            {"num_hidden_layers", text.depth},
            {"intermediate_size", text.mlp_width},
            {"num_attention_heads", text.heads},
            {"num_key_value_heads", text.kv_heads},
            {"head_dim", text.head_dim},
            {"rms_norm_eps", text.norm_eps}}}};
}

/// LeRobot builds SmolVLM's processor, which wants these files and tokens, and then never uses it.
void write_processor_files(const fs::path& folder, const Tokenizer& tokenizer) {
  tokenizer.save(folder);
  const fs::path path = folder / "tokenizer_config.json";
  Json config = fs::exists(path) ? read_json(path) : Json::object();
  if (!config.contains("fake_image_token")) {
    Json& tokens = config["extra_special_tokens"];
    if (!tokens.is_object()) tokens = Json::object();
    for (const auto& [role, token] : {std::pair{"fake_image_token", "<fake_token_around_image>"},
                                      {"global_image_token", "<global-img>"},
                                      {"image_token", "<image>"},
                                      {"end_of_utterance_token", "<end_of_utterance>"}}) {
      tokens.emplace(role, token);
    }
  }
  write_json(path, config);
  write_json(
      folder / "preprocessor_config.json",
      {{"image_processor_type", "SmolVLMImageProcessor"}, {"processor_class", "SmolVLMProcessor"}});
  write_json(folder / "processor_config.json", {{"processor_class", "SmolVLMProcessor"}});
}

}  // namespace

BackboneSizes find_backbone_sizes(const std::string& name, const fs::path& checkpoint) {
  if (const fs::path own = checkpoint / kDescriptionFolder / "config.json";
      !checkpoint.empty() && fs::exists(own)) {
    return read_backbone_sizes(own);
  }
  if (std::ranges::find(kPublishedBackbones, name) != kPublishedBackbones.end() &&
      !fs::exists(name)) {
    return {};
  }
  const fs::path folder = locate_model(
      {.name = name, .what = kBackboneFlag, .files = {"config.json"}, .beside = checkpoint});
  return read_backbone_sizes(folder / "config.json");
}

std::shared_ptr<StoredWeights> open_backbone_weights(const std::string& name) {
  auto weights = std::make_shared<StoredWeights>(
      locate_model({.name = name, .what = kBackboneFlag, .files = weight_files()}));
  weights->rename(
      [](const std::string& stored) { return fmt::format("{}.{}", kVlmPrefix, stored); });
  weights->tie(kHeadName, fmt::format("{}.embed_tokens.weight", kTextPrefix));
  return weights;
}

bool is_portable_name(const std::string& name) {
  return std::ranges::find(kPublishedBackbones, name) != kPublishedBackbones.end() ||
         (is_hub_name(name) && find_in_hub_cache(name));
}

fs::path describe_backbone(const fs::path& checkpoint, const BackboneSizes& sizes,
                           const Tokenizer* tokenizer) {
  const fs::path folder = checkpoint / kDescriptionFolder;
  write_json(folder / "config.json", backbone_config(sizes));
  if (tokenizer != nullptr) write_processor_files(folder, *tokenizer);
  return kDescriptionFolder;
}

std::vector<std::int64_t> find_picture_marks(const Tokenizer& tokenizer) {
  constexpr std::int64_t kLongest = 64;
  std::vector<std::int64_t> marks =
      tokenizer.encode("<fake_token_around_image><global-img>", kLongest);
  if (marks.size() != 2) {
    fail(
        "--policy.add_image_special_tokens needs the tokens <fake_token_around_image> and "
        "<global-img>, which the tokenizer lacks. Use SmolVLM2's.");
  }
  return marks;
}

}  // namespace sinew::smolvla
