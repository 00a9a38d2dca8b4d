#include "policies/openvla/layout.h"

#include <algorithm>
#include <cmath>

namespace sinew::openvla {
namespace {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kPicturesFile = "preprocessor_config.json";
constexpr const char* kStatisticsFile = "dataset_statistics.json";
constexpr const char* kStretch = "resize-naive";
constexpr int kPillowBicubic = 3;

/// transformers fetches a class that is named so from that repository.
std::string published_class(std::string_view name) {
  return fmt::format("openvla/openvla-7b--{}", name);
}

/// Fails if `object` has the key with another value.
void require_setting(const Json& object, const char* key, const Json& supported,
                     std::string_view source) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null() || *found == supported) return;
  fail(
      "{}: {} is {}. Sinew runs OpenVLA's published architecture, in which it is {}: DINOv2 and "
      "SigLIP on a stretched picture, and Llama.",
      source, key, dump_json(*found), dump_json(supported));
}

template <class Number>
Number number_from(const Json& object, const char* key, Number fallback, Number least,
                   std::string_view source) {
  const Number value = json_get_or(object, key, fallback, source);
  if (!(value >= least) || value > Number{1} * (1LL << 40)) {
    fail("{}: {} is {}, which no model has. Restore the file.", source, key, value);
  }
  return value;
}

/// A value that is left out is the default of transformers' LlamaConfig, which is OpenVLA-7B's.
void read_text_config(const Json& text, Sizes& sizes, const std::string& source) {
  require_setting(text, "model_type", "llama", source);
  require_setting(text, "hidden_act", "silu", source);
  require_setting(text, "attention_dropout", 0, source);
  // transformers 5 has moved the base into a group, and a scaling with it.
  const Json rope = json_get_or(text, "rope_parameters",
                                json_get_or(text, "rope_scaling", Json::object(), source), source);
  for (const char* key : {"type", "rope_type"}) require_setting(rope, key, "default", source);
  sizes.rope_base = number_from(rope.contains("rope_theta") ? rope : text, "rope_theta",
                                sizes.rope_base, 1.0, source);
  LlamaSizes& llama = sizes.text;
  llama.heads = number_from<std::int64_t>(text, "num_attention_heads", llama.heads, 1, source);
  llama.kv_heads = number_from<std::int64_t>(text, "num_key_value_heads", llama.heads, 1, source);
  llama.norm_eps = number_from(text, "rms_norm_eps", llama.norm_eps, 0.0, source);
  sizes.end_token = number_from<std::int64_t>(text, "eos_token_id", sizes.end_token, 0, source);
}

std::array<PixelScale, 2> read_pixel_scales(const fs::path& path) {
  const std::string source = path.string();
  const Json file = read_json(path);
  require_setting(file, "image_resize_strategy", kStretch, source);
  require_setting(file, "interpolations", {"bicubic", "bicubic"}, source);
  // The processor makes its transforms from `means`, and then overwrites them with those stored.
  const bool has_transforms = file.contains("tvf_normalize_params");
  std::array<PixelScale, 2> scales{};
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const auto entry = [&](const char* key) {
      return json_get<std::array<Json, 2>>(file, key, source).at(i);
    };
    const Json given = has_transforms ? entry("tvf_normalize_params")
                                      : Json{{"mean", entry("means")}, {"std", entry("stds")}};
    scales.at(i) = {.mean = json_get<std::array<double, 3>>(given, "mean", source),
                    .deviation = json_get<std::array<double, 3>>(given, "std", source)};
    if (!std::ranges::all_of(scales.at(i).deviation, [](double value) { return value > 0; })) {
      fail("{} has the deviations {}. Restore the file.", source, scales.at(i).deviation);
    }
  }
  return scales;
}

Json text_config_of(const Sizes& sizes, Json text) {
  text.erase("rope_parameters");
  text.update({{"model_type", "llama"},
               {"hidden_size", sizes.text.width},
               {"intermediate_size", sizes.text.mlp_width},
               {"num_hidden_layers", sizes.text.depth},
               {"num_attention_heads", sizes.text.heads},
               {"num_key_value_heads", sizes.text.kv_heads},
               {"rms_norm_eps", sizes.text.norm_eps},
               {"rope_theta", sizes.rope_base},
               {"vocab_size", sizes.vocabulary},
               {"eos_token_id", sizes.end_token},
               {"pad_token_id", std::min(sizes.action_tokens().end, sizes.vocabulary - 1)},
               {"tie_word_embeddings", false}});
  return text;
}

Json config_of(const Layout& layout) {
  const Sizes& sizes = layout.sizes;
  Json config{{"arch_specifier", "no-align+fused-gelu-mlp"},
              {"architectures", {"OpenVLAForActionPrediction"}},
              {"hf_llm_id", "meta-llama/Llama-2-7b-hf"},
              {"image_resize_strategy", kStretch},
              {"llm_backbone_id", "llama2-7b-pure"},
              {"llm_max_length", 2048},
              {"output_projector_states", false},
              {"timm_model_ids",
               {"vit_large_patch14_reg4_dinov2.lvd142m", "vit_so400m_patch14_siglip_224"}},
              {"timm_override_act_layers", {nullptr, nullptr}},
              {"use_fused_vision_backbone", true},
              {"vision_backbone_id", "dinosiglip-vit-so-224px"}};
  config.update(layout.original);
  for (const char* key : {"_name_or_path", "use_peft"}) config.erase(key);
  const Json text = text_config_of(sizes, json_get_or(config, "text_config", Json::object(), ""));
  config.update({{"model_type", "openvla"},
                 {"auto_map",
                  {{"AutoConfig", published_class("configuration_prismatic.OpenVLAConfig")},
                   {"AutoModelForVision2Seq",
                    published_class("modeling_prismatic.OpenVLAForActionPrediction")}}},
                 {"image_sizes", {sizes.towers[0].image_size, sizes.towers[1].image_size}},
                 {"n_action_bins", sizes.action_bins},
                 {"pad_to_multiple_of", sizes.spare_tokens},
                 {"pad_token_id", text["pad_token_id"]},
                 {"text_config", text},
                 {"norm_stats", layout.statistics.json()}});
  return config;
}

Json processor_of(const Layout& layout) {
  const std::int64_t size = layout.sizes.towers[0].image_size;
  Json file{
      {"auto_map",
       {{"AutoImageProcessor", published_class("processing_prismatic.PrismaticImageProcessor")},
        {"AutoProcessor", published_class("processing_prismatic.PrismaticProcessor")}}},
      {"image_processor_type", "PrismaticImageProcessor"},
      {"processor_class", "PrismaticProcessor"},
      {"image_resize_strategy", kStretch},
      {"use_fused_vision_backbone", true},
      {"tvf_do_letterbox", false},
      {"tvf_letterbox_fill", nullptr}};
  for (const auto& [mean, deviation] : layout.pixel_scales) {
    file["input_sizes"].push_back({3, size, size});
    file["interpolations"].push_back("bicubic");
    file["means"].push_back(mean);
    file["stds"].push_back(deviation);
    file["tvf_resize_params"].push_back({{"size", {size, size}},
                                         {"interpolation", kPillowBicubic},
                                         {"max_size", nullptr},
                                         {"antialias", true}});
    file["tvf_crop_params"].push_back(Json::object({{"output_size", {size, size}}}));
    file["tvf_normalize_params"].push_back(
        {{"mean", mean}, {"std", deviation}, {"inplace", false}});
  }
  return file;
}

}  // namespace

Layout Layout::read(const fs::path& folder) {
  const std::string source = (folder / kConfigFile).string();
  Layout layout{.original = read_json(folder / kConfigFile)};
  Json& config = layout.original;
  Sizes& sizes = layout.sizes;
  read_text_config(json_get_or(config, "text_config", Json::object(), source), sizes,
                   source + ": text_config");
  require_setting(config, "use_fused_vision_backbone", true, source);
  require_setting(config, "timm_override_act_layers", {nullptr, nullptr}, source);
  if (const auto name = json_get_or<std::string>(config, "llm_backbone_id", "", source);
      name.starts_with("vicuna") || name.ends_with("-chat")) {
    fail(
        "{}: llm_backbone_id is {}, which was trained with a chat's prompt. Sinew has only that "
        "of OpenVLA-7B.",
        source, name);
  }
  sizes.spare_tokens =
      number_from<std::int64_t>(config, "pad_to_multiple_of", sizes.spare_tokens, 0, source);
  sizes.action_bins =
      number_from<std::int64_t>(config, "n_action_bins", sizes.action_bins, 2, source);

  if (fs::exists(folder / kPicturesFile)) {
    layout.pixel_scales = read_pixel_scales(folder / kPicturesFile);
  } else {
    require_setting(config, "image_resize_strategy", kStretch, source);
  }
  const fs::path own = folder / kStatisticsFile;
  layout.statistics = fs::exists(own)
                          ? NormStats(read_json(own), own.string())
                          : NormStats(config.value("norm_stats", Json()), source + ": norm_stats");
  config.erase("norm_stats");
  return layout;
}

void Layout::write(const fs::path& folder) const {
  const Json config = config_of(*this);
  write_json(folder / kConfigFile, config);
  write_json(folder / kPicturesFile, processor_of(*this));
  write_json(folder / kStatisticsFile, statistics.json());
  write_json(folder / "generation_config.json",
             {{"bos_token_id", json_get_or(config["text_config"], "bos_token_id", 1, "")},
              {"eos_token_id", sizes.end_token},
              {"pad_token_id", config["pad_token_id"]}});
}

}  // namespace sinew::openvla
