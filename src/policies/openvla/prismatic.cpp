#include "policies/openvla/prismatic.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/text.h"
#include "policies/checkpoint_folder.h"

namespace sinew::openvla {
namespace {

/// How names begin in Prismatic's file, and in the published layout.
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kPrismaticPrefixes{{
    {"projector.projector.0.", "projector.fc1."},
    {"projector.projector.2.", "projector.fc2."},
    {"projector.projector.4.", "projector.fc3."},
    {"llm_backbone.llm.", "language_model."},
    {"vision_backbone.dino_featurizer.", "vision_backbone.featurizer."},
    {"vision_backbone.siglip_featurizer.", "vision_backbone.fused_featurizer."},
}};

struct TimmTower {
  const char* flag;
  const char* repository;
};

constexpr std::array<TimmTower, 2> kTimmTowers{
    {{"--policy.dino_weights", "timm/vit_large_patch14_reg4_dinov2.lvd142m"},
     // Without the tag, later releases of timm mean SigLIP 2.
     {"--policy.siglip_weights", "timm/vit_so400m_patch14_siglip_224.webli"}}};

std::string with_scale_factor(const std::string& name) {
  return name.ends_with(".gamma") ? replace_all(name, ".gamma", ".scale_factor") : name;
}

std::string published_name(const std::string& name) {
  // Old releases of transformers saved RoPE's frequencies.
  if (name.ends_with(".rotary_emb.inv_freq")) return "";
  for (const auto& [from, to] : kPrismaticPrefixes) {
    if (name.starts_with(from))
      return with_scale_factor(std::string(to) + name.substr(from.size()));
  }
  return name;
}

bool has_module(const StoredWeights& weights, std::string_view module) {
  return std::ranges::any_of(weights.shapes(),
                             [&](const auto& tensor) { return tensor.first.starts_with(module); });
}

void check_prismatic_config(const fs::path& path) {
  const std::string source = path.string();
  const Json config = read_json(path);
  const auto refuse = [&](std::string_view key, std::string_view value) {
    fail(
        "{}: {} is {}. Of Prismatic's models Sinew runs OpenVLA's base, prism-dinosiglip-224px+7b: "
        "DINOv2 and SigLIP on a picture stretched to 224 pixels, and Llama 2.",
        source, key, value);
  };
  const Json model = json_get_or(config, "model", Json::object(), source);
  for (const auto& [key, wanted] : {std::pair{"vision_backbone_id", "dinosiglip-vit-so-224px"},
                                    {"image_resize_strategy", "resize-naive"},
                                    {"llm_backbone_id", "llama2-7b-pure"}}) {
    const auto value = json_get_or<std::string>(model, key, wanted, source);
    if (value != wanted) refuse(key, value);
  }
  // A base that is a folder tells nothing here, and is left to the check of the tensors.
  const auto base = json_get_or<std::string>(json_get_or(config, "vla", Json::object(), source),
                                             "base_vlm", "", source);
  const bool is_registered =
      base.find('+') != std::string::npos && base.find('/') == std::string::npos;
  if (is_registered && !base.starts_with("prism-dinosiglip-224px")) refuse("base_vlm", base);
}

StoredWeights open_timm_tower(std::size_t index, const std::string& given, const fs::path& file) {
  const auto& [flag, repository] = kTimmTowers.at(index);
  const std::string name = given.empty() ? repository : given;
  StoredWeights tower(locate_model(
      {.name = name,
       .what = fmt::format("{} has no vision towers, so they come from timm's weights ({})", file,
                           flag),
       .files = weight_files()}));
  const std::string prefix = fmt::format("{}.", kTowerPrefixes.at(index));
  tower.rename([&](const std::string& own) {
    return own.starts_with("head.") ? "" : prefix + with_scale_factor(own);
  });
  const auto positions = tower.shapes().find(prefix + "pos_embed");
  const bool is_dino = tower.shapes().contains(prefix + "reg_token");
  if (positions == tower.shapes().end() || positions->second.size() != 3 ||
      is_dino != (index == 0)) {
    fail("{} is not a vision transformer like {}, under timm's names. Check {}.", tower.path(),
         repository, flag);
  }
  log::info("{} starts from {}", kTowerPrefixes.at(index), tower.path());
  return tower;
}

/// DINOv2 was trained on 518 pixels. timm resamples its positions when it is asked for another
/// size.
void fit_dino_positions(StoredWeights& weights) {
  const std::string name = fmt::format("{}.pos_embed", kTowerPrefixes[0]);
  const Shape shape = weights.shapes().at(name);
  const std::int64_t wanted =
      weights.shapes().at(fmt::format("{}.pos_embed", kTowerPrefixes[1]))[1];
  const std::int64_t from = std::lround(std::sqrt(shape[1]));
  const std::int64_t to = std::lround(std::sqrt(wanted));
  // What is no square is left to the check of the shapes.
  if (from == to || from * from != shape[1] || to == 0 || c10::multiply_integers(shape) == 0)
    return;
  const at::Tensor positions = at::empty(shape, at::kFloat);
  weights.read_into(name, positions);
  const at::Tensor planes = positions.unflatten(1, {from, from}).permute({0, 3, 1, 2});
  weights.replace(name, at::_upsample_bicubic2d_aa(planes, {to, to}, /*align_corners=*/false)
                            .permute({0, 2, 3, 1})
                            .flatten(1, 2));
}

}  // namespace

Layout read_prismatic_layout(const fs::path& file) {
  const fs::path run = run_folder_of(file);
  if (fs::exists(run / "config.json")) check_prismatic_config(run / "config.json");
  const fs::path statistics = run / "dataset_statistics.json";
  return {.statistics = fs::exists(statistics)
                            ? NormStats(read_json(statistics), statistics.string())
                            : NormStats({}, file.string())};
}

void convert_prismatic_weights(StoredWeights& weights, const std::array<std::string, 2>& towers) {
  for (const char* module : {"projector.", "llm_backbone."}) {
    if (has_module(weights, module)) continue;
    fail(
        "{} has no tensors under \"{}\", so it is not a whole checkpoint of Prismatic or OpenVLA. "
        "Name a .pt file of a run that trained the language model, or a policy's folder.",
        weights.path(), module);
  }
  weights.rename(published_name);
  if (has_module(weights, kVisionPrefix)) {
    if (towers[0].empty() && towers[1].empty()) return;
    log::warn("{} has its own towers, so {} and {} have no effect.", weights.path(),
              kTimmTowers[0].flag, kTimmTowers[1].flag);
    return;
  }
  for (std::size_t i = 0; i < towers.size(); ++i) {
    weights.include(open_timm_tower(i, towers.at(i), weights.path()));
  }
  fit_dino_positions(weights);
}

}  // namespace sinew::openvla
