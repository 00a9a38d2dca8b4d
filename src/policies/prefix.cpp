#include "policies/prefix.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/speedup_record.h"
#include "base/speedups.h"
#include "device/graph_cache.h"
#include "device/transfer.h"

namespace sinew {

std::vector<at::Tensor> PrefixLayout::tensors() const {
  return {sequences.valid, token_ids, sources, positions, lengths};
}

PrefixLayout PrefixLayout::with(std::span<const at::Tensor> tensors) const {
  return {.sequences = {.starts = sequences.starts, .valid = tensors[0]},
          .token_ids = tensors[1],
          .sources = tensors[2],
          .positions = tensors[3],
          .lengths = tensors[4]};
}

PrefixLayout PrefixLayout::to(c10::Device device) const {
  std::vector<at::Tensor> moved = tensors();
  for (at::Tensor& tensor : moved) tensor = to_device(tensor, device);
  return with(moved);
}

void PrefixBuilder::add_rows(std::int64_t first, std::int64_t count, bool is_valid) {
  valid_.insert(valid_.end(), count, is_valid ? 1 : 0);
  for (std::int64_t i = 0; i < count; ++i) {
    sources_.push_back(first + i);
    positions_.push_back(is_valid ? length_++ : length_);
  }
}

void PrefixBuilder::add_prompt(std::span<const std::int64_t> ids, std::int64_t padded_length) {
  const std::int64_t first = given_rows_ + std::ssize(token_ids_);
  const std::int64_t padding = std::max<std::int64_t>(padded_length - std::ssize(ids), 0);
  add_rows(first, std::ssize(ids));
  add_rows(first + std::ssize(ids), padding, false);
  token_ids_.insert(token_ids_.end(), ids.begin(), ids.end());
  token_ids_.insert(token_ids_.end(), padding, 0);
}

void PrefixBuilder::end_sample() {
  starts_.push_back(std::ssize(sources_));
  lengths_.push_back(std::exchange(length_, 0));
}

PrefixLayout PrefixBuilder::finish(bool always_masks) const {
  const bool masks = always_masks || std::ranges::find(valid_, 0) != valid_.end();
  return {.sequences = {.starts = starts_,
                        .valid = masks ? at::tensor(valid_).to(at::kBool) : at::Tensor()},
          .token_ids = at::tensor(token_ids_),
          .sources = at::tensor(sources_),
          .positions = at::tensor(positions_),
          .lengths = at::tensor(lengths_)};
}

bool pads_to_buckets(bool in_graph) {
  if (!enabled(Speedup::kTextBuckets)) return false;
  // By itself, --opt.skip_padding=false gives the reference's full length.
  if (enabled(Speedup::kSkipPadding)) return in_graph;
  return settled_speedups()[Speedup::kTextBuckets].has_value();
}

std::int64_t padded_prompt_length(std::span<const std::vector<std::int64_t>> prompts,
                                  std::int64_t limit, bool in_graph) {
  const bool packs = applies(Speedup::kSkipPadding);
  if (!applies(Speedup::kTextBuckets, pads_to_buckets(in_graph),
               packs ? "skip_padding packs the prompts, which leaves no padding at all"
                     : "with skip_padding off, it applies only if it is named")) {
    return packs ? 0 : limit;
  }
  std::int64_t length = 0;
  for (const auto& prompt : prompts)
    length = std::max(length, bucket_length(std::ssize(prompt), limit));
  return length;
}

std::int64_t masked_cameras(std::int64_t absent) {
  return applies(Speedup::kSkipMaskedCameras, absent > 0, "no camera is absent") ? 0 : absent;
}

std::int64_t CameraCount::encoded() const { return seen + masked_cameras(absent); }

std::int64_t count_encoded(std::span<const CameraCount> cameras) {
  std::int64_t count = 0;
  for (const CameraCount& sample : cameras) count += sample.encoded();
  return count;
}

std::vector<at::Tensor> split_by_sample(const std::vector<kernels::KeyValues>& layers) {
  std::vector<at::Tensor> parts;
  for (const kernels::KeyValues& layer : layers)
    parts.insert(parts.end(), {layer.keys, layer.values});
  const std::vector<std::int64_t>& starts = layers.front().sequences.starts;
  const std::vector<std::int64_t> cuts(starts.begin() + 1, starts.end() - 1);
  return at::stack(parts).unflatten(0, {-1, 2}).tensor_split(cuts, 2);
}

std::vector<kernels::KeyValues> join_samples(const std::vector<at::Tensor>& samples,
                                             const kernels::Sequences& sequences) {
  std::vector<kernels::KeyValues> layers;
  for (const at::Tensor& layer : at::cat(samples, 2).unbind()) {
    layers.push_back({.keys = layer[0], .values = layer[1], .sequences = sequences});
  }
  return layers;
}

}  // namespace sinew
