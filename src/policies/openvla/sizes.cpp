#include "policies/openvla/sizes.h"

#include <cmath>

#include "policies/stored_weights.h"

namespace sinew::openvla {
namespace {

void measure_tower(VitSizes& tower, const StoredWeights& weights, const std::string& name) {
  const std::string prefix = name + ".";
  const auto has = [&](const char* tensor) { return weights.shapes().contains(prefix + tensor); };
  tower.depth = weights.count_layers(prefix + "blocks");
  weights.vote(tower.width, prefix, {{"attn.qkv.weight", 1}, {"mlp.fc1.weight", 1}});
  weights.vote(tower.mlp_width, prefix, {{"mlp.fc1.weight", 0}, {"mlp.fc2.weight", 1}});
  weights.vote(tower.patch_size, prefix, {{"patch_embed.proj.weight", 2}});
  std::int64_t patches = tower.patches();
  weights.vote(patches, prefix, {{"pos_embed", 1}});
  tower.image_size = std::lround(std::sqrt(patches)) * tower.patch_size;
  weights.vote(tower.registers, prefix, {{"reg_token", 1}});
  // Nothing reads it, so a file that has left it out is whole.
  tower.has_attention_pool = has("attn_pool.latent");
}

}  // namespace

Sizes Sizes::preset(std::string_view size) {
  Sizes sizes;
  if (size != "tiny") return sizes;
  for (VitSizes& tower : sizes.towers) {
    tower.image_size = 32;
    tower.patch_size = 8;
    tower.width = 32;
    tower.depth = 2;
    tower.mlp_width = 64;
  }
  static_cast<TransformerSizes&>(sizes.text) = {
      .width = 64, .depth = 3, .mlp_width = 128, .head_dim = 16, .heads = 4, .kv_heads = 4};
  // Each bin is a class of its own to learn, and a small dataset has few examples of 256.
  sizes.action_bins = 32;
  // The tokenizer decides.
  sizes.vocabulary = 0;
  return sizes;
}

void Sizes::measure(const StoredWeights& weights) {
  for (std::size_t i = 0; i < towers.size(); ++i) {
    measure_tower(towers.at(i), weights, kTowerPrefixes.at(i));
  }
  text.depth = weights.count_layers(fmt::format("{}.layers", kTextPrefix));
  weights.vote(text.width, kTextPrefix,
               {{"q_proj.weight", 1}, {"o_proj.weight", 0}, {"up_proj.weight", 1}});
  weights.vote(text.mlp_width, kTextPrefix,
               {{"gate_proj.weight", 0}, {"up_proj.weight", 0}, {"down_proj.weight", 1}});
  text.head_dim = text.width / text.heads;
  weights.vote(vocabulary, kTextPrefix, {{"embed_tokens.weight", 0}});
  weights.vote(head_actions, kActionHead, {{"model.fc2.weight", 0}});
  weights.vote(state_size, kStateProjector, {{"fc1.weight", 1}});
}

void Sizes::check(std::string_view source) const {
  for (const VitSizes& tower : towers) {
    if (tower.width % tower.heads != 0) {
      fail(
          "{}: a vision tower of width {} cannot have {} heads. Name their number with "
          "--policy.vision_heads.",
          source, tower.width, tower.heads);
    }
    if (tower.depth < 2 || tower.grid() < 1 || tower.grid() != towers[0].grid() ||
        tower.image_size != towers[0].image_size) {
      fail(
          "{}: OpenVLA needs two vision towers of at least two blocks, which cut a picture into "
          "the same patches. These have {} and {} blocks, and {} and {} patches.",
          source, towers[0].depth, towers[1].depth, towers[0].patches(), towers[1].patches());
    }
  }
  if (text.head_dim * text.heads != text.width || text.head_dim % 2 != 0 ||
      text.heads % text.kv_heads != 0) {
    fail(
        "{}: a Llama of width {} cannot have {} query heads and {} key heads. Correct "
        "num_attention_heads and num_key_value_heads under text_config, or --policy.sizes.",
        source, text.width, text.heads, text.kv_heads);
  }
  if (action_tokens().end <= action_bins || end_token >= vocabulary) {
    fail(
        "{}: a vocabulary of {} tokens has no room for {} action tokens, {} spare ones and the "
        "end token {}. Correct n_action_bins, pad_to_multiple_of or eos_token_id.",
        source, vocabulary, action_bins, spare_tokens, end_token);
  }
}

void SizeFlags::describe(Options& options) {
  const auto add = [&options](std::string_view name, auto& size, std::string_view help,
                              double least = 1) {
    options.add(name, size, help).at_least(least).at_most(1 << 20);
  };
  add("depth", depth, "of a new model: Llama's layers");
  add("width", width, "its width");
  add("mlp_width", mlp_width, "its MLP's width");
  add("heads", heads, "its heads");
  add("vocabulary", vocabulary, "its tokens, with those of actions");
  add("action_bins", action_bins, "tokens for an action's value", 2);
  add("vision_depth", vision_depth, "blocks of each tower, with the unused last one", 2);
  add("vision_width", vision_width, "each tower's width");
  add("image_size", image_size, "the side to which pictures are stretched");
  add("patch_size", patch_size, "a patch's side");
}

void SizeFlags::apply_to(Sizes& sizes) const {
  LlamaSizes& text = sizes.text;
  text.depth = depth.value_or(text.depth);
  text.width = width.value_or(text.width);
  text.mlp_width = mlp_width.value_or(text.mlp_width);
  if (heads) text.heads = text.kv_heads = *heads;
  text.head_dim = text.width / text.heads;
  sizes.vocabulary = vocabulary.value_or(sizes.vocabulary);
  sizes.action_bins = action_bins.value_or(sizes.action_bins);
  for (VitSizes& tower : sizes.towers) {
    tower.depth = vision_depth.value_or(tower.depth);
    if (vision_width) tower.mlp_width = tower.mlp_width * *vision_width / tower.width;
    tower.width = vision_width.value_or(tower.width);
    tower.image_size = image_size.value_or(tower.image_size);
    tower.patch_size = patch_size.value_or(tower.patch_size);
  }
}

}  // namespace sinew::openvla
