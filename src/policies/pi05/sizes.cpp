#include "policies/pi05/sizes.h"

#include <algorithm>

#include "base/log.h"

namespace sinew::pi05 {
namespace {

void read_gemma_sizes(GemmaSizes& sizes, const StoredWeights& weights, std::string_view prefix) {
  sizes.depth = weights.count_layers(fmt::format("{}.layers", prefix));
  weights.vote(sizes.width, prefix,
               {{"q_proj.weight", 1}, {"o_proj.weight", 0}, {"up_proj.weight", 1}});
  weights.vote(sizes.mlp_width, prefix,
               {{"gate_proj.weight", 0}, {"up_proj.weight", 0}, {"down_proj.weight", 1}});
  weights.vote(sizes.head_dim, "model.paligemma_with_expert",
               {{"gemma_expert.model.layers.0.self_attn.k_proj.weight", 0},
                {"gemma_expert.model.layers.0.self_attn.v_proj.weight", 0},
                {"language_model.layers.0.self_attn.k_proj.weight", 0},
                {"language_model.layers.0.self_attn.v_proj.weight", 0}});
}

}  // namespace

void use_lerobot_names(StoredWeights& weights) {
  // Files converted by openpi lack the first part of each name.
  weights.rename([&](const std::string& stored) {
    std::string name = "model." + stored;
    return stored.starts_with("model.") || weights.shapes().contains(name) ? stored : name;
  });
  weights.tie(kEmbeddingName, kBackboneHeadName);
}

Sizes stored_sizes(const StoredWeights& weights) {
  Sizes sizes;
  SiglipSizes& vision = sizes.vision;
  vision.depth = weights.count_layers(fmt::format("{}.encoder.layers", kVisionPrefix));
  weights.vote(vision.width, kVisionPrefix, {{"_proj.weight", 0}, {"fc1.weight", 1}});
  weights.vote(vision.mlp_width, kVisionPrefix,
               {{"fc1.weight", 0}, {"fc1.bias", 0}, {"fc2.weight", 1}});
  weights.vote(vision.patch_size, kVisionPrefix, {{"patch_embedding.weight", 2}});
  read_gemma_sizes(sizes.backbone, weights, kBackbonePrefix);
  read_gemma_sizes(sizes.expert, weights, kExpertPrefix);
  sizes.backbone.depth = sizes.expert.depth = std::max(sizes.backbone.depth, sizes.expert.depth);
  // Layers that are missing at the end look like a shallower model, and no file says otherwise.
  const Sizes published;
  if ((vision.width == published.vision.width && vision.depth < published.vision.depth) ||
      (sizes.expert.width == published.expert.width &&
       sizes.expert.depth < published.expert.depth)) {
    log::warn(
        "{} has pi0.5's published widths, but {} vision and {} Gemma layers where that has {} "
        "and {}. Unless it was made so, layers are missing.",
        weights.path(), vision.depth, sizes.expert.depth, published.vision.depth,
        published.expert.depth);
  }
  weights.vote(sizes.vocabulary, "", {{"embed_tokens.weight", 0}, {"lm_head.weight", 0}});
  weights.vote(
      sizes.action_dim, "",
      {{"action_in_proj.weight", 1}, {"action_out_proj.weight", 0}, {"action_out_proj.bias", 0}});
  return sizes;
}

void SizeOptions::describe(Options& options) {
  const auto add = [&options](std::string_view name, std::int64_t& size, std::string_view help,
                              double highest) {
    options.add(name, size, help).at_least(1).at_most(highest);
  };
  constexpr double kWidest = 1 << 17;
  constexpr double kDeepest = 256;
  add("patch_size", sizes.vision.patch_size, "side of a picture's patches", 256);
  add("vision_width", sizes.vision.width, "width of the vision tower, a multiple of 16", kWidest);
  add("vision_mlp_width", sizes.vision.mlp_width, "width of its MLPs", kWidest);
  add("vision_depth", sizes.vision.depth, "its layers", kDeepest);
  add("backbone_width", sizes.backbone.width, "width of the language backbone", kWidest);
  add("backbone_mlp_width", sizes.backbone.mlp_width, "width of its MLPs", kWidest);
  add("expert_width", sizes.expert.width, "width of the action expert", kWidest);
  add("expert_mlp_width", sizes.expert.mlp_width, "width of its MLPs", kWidest);
  add("depth", sizes.backbone.depth, "layers of the backbone, and of the expert", kDeepest);
  add("head_dim", sizes.backbone.head_dim, "size of their attention heads", 4096);
  add("vocabulary", sizes.vocabulary, "rows of the embedding; at least the tokenizer's", 1 << 22);
}

void check_sizes(const Sizes& sizes, std::string_view source) {
  if (sizes.vision.width % sizes.vision.heads != 0) {
    fail("{}: the vision tower's width, {}, must be a multiple of its {} heads.", source,
         sizes.vision.width, sizes.vision.heads);
  }
  if (sizes.backbone.head_dim % 2 != 0 || sizes.expert.width % 2 != 0) {
    fail("{}: the head size ({}) and the expert's width ({}) must be even.", source,
         sizes.backbone.head_dim, sizes.expert.width);
  }
  if (sizes.vision.grid() == 0) {
    fail("{}: pictures of {} pixels are smaller than one patch of {}. Raise image_resolution.",
         source, sizes.vision.image_size, sizes.vision.patch_size);
  }
}

}  // namespace sinew::pi05
