#include "base/speedups.h"

#include <atomic>

#include "base/options.h"
#include "base/speedup_record.h"

namespace sinew {
namespace {

constexpr std::string_view kOnlyCpu = "only on the CPU";

constexpr std::array<SpeedupEntry, kSpeedupCount> kCatalogue{{
    {"fast_matmul", Fidelity::kWithinRounding,
     "tuned matrix products in the forward and backward passes", kOnlyCpu},
    {"pack_weights", Fidelity::kWithinRounding,
     "weights are laid out for the product once, while loading", "only inference on the CPU"},
    {"fuse_projections", Fidelity::kWithinRounding,
     "Q, K and V are one product, and so are gate and up", ""},
    {"fused_norm", Fidelity::kWithinRounding, "each norm and gated residual is one loop or kernel",
     ""},
    {"fused_rope", Fidelity::kWithinRounding, "rotary embedding is one loop or kernel", ""},
    {"fused_activation", Fidelity::kWithinRounding, "GELU and its gate are one loop or kernel", ""},
    {"fused_attention", Fidelity::kWithinRounding,
     "attention without masks, joined caches or copies of the KV head", ""},
    {"fused_optimizer", Fidelity::kWithinRounding,
     "clipping and the AdamW update are one loop or kernel", ""},
    {"skip_masked_cameras", Fidelity::kWithinRounding, "absent cameras are not encoded", ""},
    {"skip_padding", Fidelity::kWithinRounding, "prompts are packed without padding", ""},
    {"skip_unread_layer", Fidelity::kWithinRounding,
     "the last prefix layer computes only the keys and values that the expert reads", ""},
    {"reuse_tables", Fidelity::kWithinRounding,
     "rotary tables and the sampler's time modulations are made once", ""},
    {"frame_cache", Fidelity::kBitExact, "decoded frames are kept in memory",
     "up to the cache's budget"},
    {"compact_weights", Fidelity::kBitExact,
     "packed weights whose values all fit in bfloat16 are held in it, at half the memory",
     "only fp32 inference on the CPU"},
    {"fast_convolution", Fidelity::kWithinRounding, "tuned convolutions, with channels last",
     kOnlyCpu},
    {"fold_batch_norm", Fidelity::kWithinRounding,
     "a batch norm with fixed statistics becomes part of its convolution", ""},
    {"skip_unused_actions", Fidelity::kWithinRounding,
     "rows of a chunk that are not executed, and that no executed row reads, are not computed", ""},
    {"feature_cache", Fidelity::kWithinRounding,
     "what frozen layers make of a frame is computed once", "not under augmentation"},
    {"cuda_graphs", Fidelity::kWithinRounding,
     "a whole inference call is replayed as one graph per shape bucket", "only on a GPU"},
    {"overlap_copies", Fidelity::kBitExact,
     "inputs travel through pinned memory while the device computes", "only on a GPU"},
    {"fast_physics", Fidelity::kApproximate,
     "contacts are tracked and solved group by group, and what moves at under 1 nm/s is held still",
     "only LIBERO, and not with tendons, equalities or explicit contact pairs"},
    {"mask_free_attention", Fidelity::kWithinRounding, "causal attention without a mask", ""},
    {"device_sampling", Fidelity::kWithinRounding, "flow times are drawn on the device", ""},
    {"text_buckets", Fidelity::kWithinRounding, "prompts are padded to a few lengths", ""},
    {"prefetch", Fidelity::kBitExact, "batches are read ahead", ""},
    {"overlap_reduce", Fidelity::kBitExact, "gradients are reduced during the backward pass", ""},
    {"prefetch_weights", Fidelity::kBitExact, "the next block is gathered ahead", ""},
}};

SpeedupOptions selection;

struct SharedNotes {
  std::atomic<bool> is_applied = false;
  std::atomic<const char*> obstacle = nullptr;
};
std::array<SharedNotes, kSpeedupCount> shared_notes;

SharedNotes& notes_for(Speedup speedup) {
  return shared_notes.at(static_cast<std::size_t>(speedup));
}

}  // namespace

std::span<const SpeedupEntry, kSpeedupCount> speedup_catalogue() { return kCatalogue; }

void SpeedupOptions::describe(Options& options) {
  constexpr std::array<std::string_view, 3> kFidelity{"bit-exact", "equal within rounding",
                                                      "approximate"};
  options.add("all", all, "every speed-up not named; false gives the plain reference computation");
  for (std::size_t i = 0; i < kSpeedupCount; ++i) {
    const SpeedupEntry& entry = kCatalogue.at(i);
    options.add(entry.name, entries.at(i),
                fmt::format("{} ({}{}{})", entry.effect,
                            kFidelity.at(static_cast<std::size_t>(entry.fidelity)),
                            entry.limits.empty() ? "" : "; ", entry.limits));
  }
}

void select_speedups(const SpeedupOptions& choice) {
  selection = choice;
  for (SharedNotes& notes : shared_notes) {
    notes.is_applied = false;
    notes.obstacle = nullptr;
  }
}

const SpeedupOptions& selected_speedups() { return selection; }

bool enabled(Speedup speedup) {
  const auto i = static_cast<std::size_t>(speedup);
  return selection.entries.at(i).value_or(selection.inherited.at(i).value_or(selection.all));
}

bool applies(Speedup speedup) { return applies(speedup, true, nullptr); }

bool applies(Speedup speedup, bool is_possible, const char* obstacle) {
  if (!enabled(speedup)) return false;
  if (is_possible) {
    note_applied(speedup);
  } else {
    note_stepped_aside(speedup, obstacle);
  }
  return is_possible;
}

// Both read before they write, so that threads in a hot loop do not fight over the cache line.
void note_applied(Speedup speedup) {
  std::atomic<bool>& is_applied = notes_for(speedup).is_applied;
  if (!is_applied.load(std::memory_order_relaxed)) is_applied = true;
}

void note_stepped_aside(Speedup speedup, const char* obstacle) {
  std::atomic<const char*>& first = notes_for(speedup).obstacle;
  if (first.load(std::memory_order_relaxed) == nullptr) first = obstacle;
}

SpeedupNotes notes_on(Speedup speedup) {
  return {.is_applied = notes_for(speedup).is_applied, .obstacle = notes_for(speedup).obstacle};
}

}  // namespace sinew
