#include "policies/pi05/sizes.h"

#include <algorithm>
#include <initializer_list>

#include "base/log.h"

namespace sinew::pi05 {
namespace {

/// The tensors whose names end in `suffix` show a size along `axis`.
struct Witness {
  std::string_view suffix;
  std::size_t axis;
};

void vote(std::int64_t& size, const NamedShapes& shapes, std::string_view prefix,
          std::initializer_list<Witness> witnesses) {
  std::map<std::int64_t, int> votes;
  int most = 0;
  for (const auto& [suffix, axis] : witnesses) {
    for (const auto& [name, shape] : shapes) {
      if (name.starts_with(prefix) && name.ends_with(suffix) && axis < shape.size() &&
          shape[axis] > 0 && ++votes[shape[axis]] > most) {
        most = votes[shape[axis]];
        size = shape[axis];
      }
    }
  }
}

/// A stray tensor or two does not make a layer.
std::int64_t count_layers(const NamedShapes& shapes, const std::string& layers) {
  constexpr int kFewestTensors = 3;
  for (std::int64_t depth = 0;; ++depth) {
    const std::string prefix = fmt::format("{}.{}.", layers, depth);
    auto tensor = shapes.lower_bound(prefix);
    for (int i = 0; i < kFewestTensors; ++i, ++tensor) {
      if (tensor == shapes.end() || !tensor->first.starts_with(prefix)) {
        return std::max<std::int64_t>(depth, 1);
      }
    }
  }
}

void read_gemma_sizes(GemmaSizes& sizes, const NamedShapes& shapes, std::string_view prefix) {
  sizes.depth = count_layers(shapes, fmt::format("{}.layers", prefix));
  vote(sizes.width, shapes, prefix,
       {{"q_proj.weight", 1}, {"o_proj.weight", 0}, {"up_proj.weight", 1}});
  vote(sizes.mlp_width, shapes, prefix,
       {{"gate_proj.weight", 0}, {"up_proj.weight", 0}, {"down_proj.weight", 1}});
  vote(sizes.head_dim, shapes, "model.paligemma_with_expert",
       {{"gemma_expert.model.layers.0.self_attn.k_proj.weight", 0},
        {"gemma_expert.model.layers.0.self_attn.v_proj.weight", 0},
        {"language_model.layers.0.self_attn.k_proj.weight", 0},
        {"language_model.layers.0.self_attn.v_proj.weight", 0}});
}

}  // namespace

StoredWeights::StoredWeights(const fs::path& path) : file_(path) {
  for (const auto& [stored, entry] : file_.entries()) {
    if (!at::isFloatingType(entry.dtype)) {
      fail("{}: tensor {} holds integers. Use a checkpoint that is not quantised.", path, stored);
    }
    // Files converted by openpi lack the first part of each name.
    std::string name = "model." + stored;
    if (stored.starts_with("model.") || file_.entries().contains(name)) name = stored;
    shapes_[name] = entry.shape;
    stored_names_[name] = stored;
  }
  // Tied tensors are stored once, and often under the head's name.
  if (!shapes_.contains(kEmbeddingName) && shapes_.contains(kBackboneHeadName)) {
    shapes_[kEmbeddingName] = shapes_[kBackboneHeadName];
    stored_names_[kEmbeddingName] = stored_names_[kBackboneHeadName];
  }
}

void StoredWeights::read_into(const std::string& name, const at::Tensor& destination) const {
  file_.read_into(stored_names_.at(name), destination);
}

Sizes StoredWeights::sizes() const {
  Sizes sizes;
  SiglipSizes& vision = sizes.vision;
  vision.depth = count_layers(shapes_, fmt::format("{}.encoder.layers", kVisionPrefix));
  vote(vision.width, shapes_, kVisionPrefix, {{"_proj.weight", 0}, {"fc1.weight", 1}});
  vote(vision.mlp_width, shapes_, kVisionPrefix,
       {{"fc1.weight", 0}, {"fc1.bias", 0}, {"fc2.weight", 1}});
  vote(vision.patch_size, shapes_, kVisionPrefix, {{"patch_embedding.weight", 2}});
  read_gemma_sizes(sizes.backbone, shapes_, kBackbonePrefix);
  read_gemma_sizes(sizes.expert, shapes_, kExpertPrefix);
  sizes.backbone.depth = sizes.expert.depth = std::max(sizes.backbone.depth, sizes.expert.depth);
  // Layers that are missing at the end look like a shallower model, and no file says otherwise.
  const Sizes published;
  if ((vision.width == published.vision.width && vision.depth < published.vision.depth) ||
      (sizes.expert.width == published.expert.width &&
       sizes.expert.depth < published.expert.depth)) {
    log::warn(
        "{} has pi0.5's published widths, but {} vision and {} Gemma layers where that has {} "
        "and {}. Unless it was made so, layers are missing.",
        path(), vision.depth, sizes.expert.depth, published.vision.depth, published.expert.depth);
  }
  vote(sizes.vocabulary, shapes_, "", {{"embed_tokens.weight", 0}, {"lm_head.weight", 0}});
  vote(sizes.action_dim, shapes_, "",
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
