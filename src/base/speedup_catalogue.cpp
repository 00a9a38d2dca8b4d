// The entries, their flags and the recipe file.

#include "base/options.h"
#include "base/speedup_record.h"
#include "base/text.h"

namespace sinew {
namespace {

constexpr int kRecipeVersion = 1;
constexpr std::size_t kLargestRecipeBytes = std::size_t{1} << 20U;

using enum Fidelity;
using namespace speedup_need;
constexpr std::string_view kLoops = "Highway on the CPU, or Sinew's CUDA kernels";
constexpr unsigned kLanguage = kPolicy | kLanguageModel;
constexpr unsigned kResNet = kPolicy | kConvolutions;

constexpr std::array<SpeedupEntry, kSpeedupCount> kCatalogue{{
    {"fast_matmul", kWithinRounding, "tuned matrix products in the forward and backward passes",
     "weights that are not packed, on the CPU", "Highway", kPolicy | kCpu},
    {"pack_weights", kWithinRounding, "weights are laid out for the product once, while loading",
     "inference on the CPU, and a ResNet whose weights are fixed", "Highway or oneDNN",
     kPolicy | kFixedWeights},
    {"fuse_projections", kWithinRounding, "Q, K and V are one product, and so are gate and up",
     "layers with several projections of one input", "", kPolicy},
    {"fused_norm", kWithinRounding, "each norm and gated residual is one loop or kernel",
     "every policy", kLoops, kPolicy},
    {"fused_rope", kWithinRounding, "rotary embedding is one loop or kernel", "language models",
     kLoops, kLanguage},
    {"fused_activation", kWithinRounding, "GELU or SiLU and its gate are one loop or kernel",
     "language models and their vision towers", "as fused_norm; fuse_projections for the gate",
     kLanguage},
    {"fused_attention", kWithinRounding,
     "attention without masks, joined caches or copies of the KV head", "attention without dropout",
     "Highway on the CPU, or LibTorch's attention kernels", kPolicy},
    {"fused_optimizer", kWithinRounding,
     "clipping and the AdamW update are one loop or kernel; Muon uses the tuned products",
     "training", "Highway on the CPU, or LibTorch's fused AdamW", kTraining},
    {"skip_masked_cameras", kWithinRounding, "absent cameras are not encoded",
     "inputs that lack one of a VLA's cameras", "", kLanguage},
    {"skip_padding", kWithinRounding, "prompts are packed without padding", "language models", "",
     kLanguage},
    {"skip_unread_layer", kWithinRounding,
     "an encoder's last layer computes only what is read of it",
     "a VLA's prefix, and ACT's VAE encoder", "", kPolicy},
    {"reuse_tables", kWithinRounding,
     "rotary tables and the sampler's time modulations are made once", "predictions by a sampler",
     "", kPolicy | kPredictions},
    {"frame_cache", kBitExact, "decoded frames are kept in memory",
     "a dataset's cameras, up to --dataset.cache_mb", "", kDataset},
    {"compact_weights", kBitExact,
     "weights whose values all fit in 16 bits are held so, at half the memory",
     "fixed weights from a 16-bit file, in fp32 inference or under LoRA",
     "pack_weights, for inference", kPolicy},
    {"fast_convolution", kWithinRounding, "Winograd's method, or patches times a matrix",
     "ResNets and U-Nets on the CPU", "Highway", kResNet | kCpu},
    {"fold_batch_norm", kWithinRounding,
     "a batch norm with fixed statistics becomes part of its convolution",
     "ResNets whose batch norms do not learn", "", kResNet},
    {"skip_unused_actions", kWithinRounding,
     "rows of a chunk that are not executed, and that no executed row reads, are not computed",
     "ACT, and SmolVLA's predictions", "", kPolicy},
    {"feature_cache", kWithinRounding, "what frozen layers make of a frame is computed once",
     "training a VLA or ACT whose vision is frozen, without augmentation",
     "--feature_cache.memory_mb or disk_mb above 0", kTraining},
    {"cuda_graphs", kWithinRounding,
     "a whole inference call is replayed as one graph for each shape",
     "inference on a card, and hover's steps there", "text_buckets, to need few graphs",
     kPolicy | kCard | kInference},
    {"overlap_copies", kBitExact, "inputs travel through pinned memory while the card computes",
     "a card", "", kPolicy | kCard},
    {"fast_physics", kApproximate,
     "contacts are tracked and solved group by group, and what moves at under 1 nm/s is held "
     "still",
     "LIBERO, without tendons, equalities or explicit contact pairs", "MuJoCo", kLibero},
    {"mask_free_attention", kWithinRounding,
     "causal attention takes no padding mask, and skips the scores of later tokens",
     "causal layers, such as SmolVLA's expert, unless padding comes before a real token",
     "fused_attention, where there is a prefix to attend to", kLanguage},
    {"device_sampling", kWithinRounding,
     "the Beta-distributed flow times are drawn and embedded on the card",
     "training pi0.5 or SmolVLA on a card", "Sinew's CUDA kernels", kLanguage | kTraining | kCard},
    {"text_buckets", kWithinRounding, "prompts are padded to a multiple of 16 tokens",
     "prompts that cannot be packed: in a graph, or if it is named and skip_padding is off", "",
     kLanguage},
    {"prefetch", kBitExact, "the loader decodes the next batches while a step runs",
     "reading a dataset", "an idle core, to gain anything", kDataset},
    {"overlap_reduce", kBitExact, "gradients are reduced while the backward pass runs",
     "training on several ranks", "", kTraining | kRanks},
    {"prefetch_weights", kBitExact, "the next block's weights are gathered while a block runs",
     "training on several ranks with --parallel=fsdp", "", kTraining | kRanks | kShardedWeights},
    {"guess_actions", kWithinRounding,
     "one pass checks several guessed action tokens, and keeps those that greedy decoding gives",
     "OpenVLA's predictions, up to a batch of 3 on the CPU (1 in int8_weights) or 64 on a card", "",
     kLanguage | kPredictions},
    {"own_jpeg", kBitExact, "the commonest kind of JPEG is decoded by Sinew's own loops",
     "pictures that are stored as baseline JPEG", "", kDataset},
    {"fused_mlp", kWithinRounding,
     "both networks and their gradients are computed a few samples at a time, within the cache",
     "PPO on the CPU", "Highway", kReinforcement | kCpu},
    {"vector_physics", kWithinRounding, "drones are simulated side by side in vector registers",
     "hover with many drones, on the CPU", "Highway", kHover},
    {"npu_attention", kWithinRounding, "attention is Ascend's own fused kernel",
     "16-bit attention on an Ascend card, once a probe has matched plain attention",
     "libtorch_npu, and fused_attention", kPolicy | kAscend},
    {"npu_grouped_matmul", kWithinRounding,
     "Muon's products for many matrices are one call of Ascend's grouped product",
     "Muon on an Ascend card, once a probe has matched plain products", "libtorch_npu",
     kTraining | kAscend},
}};
static_assert(!kCatalogue.back().name.empty(), "an enumerator has no entry");

/// What flags and a recipe have in common.
struct Switches {
  SpeedupOptions* choice;

  void describe(Options& options) const {
    options.add("all", choice->all,
                "every speed-up not named; false gives the plain reference computation");
    for (const Speedup speedup : all_speedups()) {
      const SpeedupEntry& entry = entry_of(speedup);
      options.add(
          entry.name, (*choice)[speedup],
          fmt::format("{} ({}; for {})", entry.effect, name_of(entry.fidelity), entry.limits));
    }
  }
};

SpeedupOptions read_recipe(const fs::path& path) {
  const std::string source = path.string();
  if (!fs::is_regular_file(path)) {
    fail_usage("--opt.recipe names {}, which is not a file. `sinew opt verify` writes one.", path);
  }
  const std::string text = read_file(path, kLargestRecipeBytes);
  const bool is_json =
      lower_case(path.extension().string()) == ".json" || trim(decode_text(text)).starts_with('{');
  const Json values = is_json ? parse_json(text, source) : parse_yaml(text, source);
  if (!values.is_object() || !values.contains("version")) {
    fail_usage(
        "{} is not a recipe of speed-ups, which looks like {{\"version\": 1, \"opt\": "
        "{{\"fused_norm\": false}}}}. A file of training options goes to --config_path.",
        path);
  }
  int version = json_get<int>(values, "version", source);
  if (version > kRecipeVersion) {
    fail("{} has format version {}, and this Sinew reads up to {}. Update Sinew.", path, version,
         kRecipeVersion);
  }
  SpeedupOptions recipe;
  std::string note;
  Switches switches{&recipe};
  Options options;
  options.add("version", version, "").at_least(1);
  options.add("note", note, "");
  options.group("opt", switches);
  options.apply(values, source);
  return recipe;
}

}  // namespace

std::span<const SpeedupEntry, kSpeedupCount> speedup_catalogue() { return kCatalogue; }

const SpeedupEntry& entry_of(Speedup speedup) {
  return kCatalogue.at(static_cast<std::size_t>(speedup));
}

std::span<const Speedup, kSpeedupCount> all_speedups() {
  static constexpr auto kAll = [] {
    std::array<Speedup, kSpeedupCount> all{};
    for (std::size_t i = 0; i < kSpeedupCount; ++i) all.at(i) = static_cast<Speedup>(i);
    return all;
  }();
  return kAll;
}

std::string_view name_of(Fidelity fidelity) {
  constexpr std::array<std::string_view, 3> kNames{"bit-exact", "equal within rounding",
                                                   "approximate"};
  return kNames.at(static_cast<std::size_t>(fidelity));
}

void SpeedupOptions::describe(Options& options) {
  options.add("recipe", recipe,
              "a file of choices, as `sinew opt verify` writes it; flags override it. A speed-up "
              "that it or a flag sets to true must apply, or the run stops");
  Switches{this}.describe(options);
}

SpeedupOptions with_recipe_read(SpeedupOptions choice) {
  if (choice.recipe.empty()) return choice;
  const SpeedupOptions recipe = read_recipe(choice.recipe);
  choice.all = choice.all && recipe.all;
  for (std::size_t i = 0; i < kSpeedupCount; ++i) {
    if (!choice.entries.at(i)) choice.entries.at(i) = recipe.entries.at(i);
  }
  return choice;
}

void write_speedup_recipe(const fs::path& path, const SpeedupOptions& choice,
                          std::string_view note) {
  Json switches{{"all", choice.all}};
  for (std::size_t i = 0; i < kSpeedupCount; ++i) {
    if (const std::optional<bool>& is_on = choice.entries.at(i)) {
      switches[std::string(kCatalogue.at(i).name)] = *is_on;
    }
  }
  write_json(path, {{"version", kRecipeVersion}, {"note", note}, {"opt", switches}});
}

}  // namespace sinew
