#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/attention.h"

namespace sinew {

/// How a batch's pictures and prompts become one run of T tokens, sample after sample. It is made
/// on the host, and holds everything that differs between batches of the same shape.
struct PrefixLayout {
  kernels::Sequences sequences;
  /// The prompts' tokens, one after another.
  at::Tensor token_ids;
  /// [T]: each token's row in a table that has the given rows first, and then the prompts' tokens.
  at::Tensor sources;
  /// [T]: the number of valid tokens before each, so that masked ones can be left out.
  at::Tensor positions;
  /// [B]: each sample's number of valid tokens.
  at::Tensor lengths;

  /// Its tensors, as inputs of a graph, and the same layout with others in their place.
  [[nodiscard]] std::vector<at::Tensor> tensors() const;
  [[nodiscard]] PrefixLayout with(std::span<const at::Tensor> tensors) const;
  static constexpr std::size_t kTensorCount = 5;

  [[nodiscard]] PrefixLayout to(c10::Device device) const;
};

/// How many of a policy's cameras one sample has, and how many the model masks.
struct CameraCount {
  std::int64_t seen = 0;
  std::int64_t absent = 0;

  /// The pictures that have rows in the table of tokens. See `masked_cameras`.
  [[nodiscard]] std::int64_t encoded() const;
};

std::int64_t count_encoded(std::span<const CameraCount> cameras);

class PrefixBuilder {
 public:
  /// `given_rows` counts the table's rows that are not tokens of a prompt.
  explicit PrefixBuilder(std::int64_t given_rows) : given_rows_(given_rows) {}

  void add_rows(std::int64_t first, std::int64_t count, bool is_valid = true);
  /// The prompt, and masked padding up to `padded_length`.
  void add_prompt(std::span<const std::int64_t> ids, std::int64_t padded_length);
  void end_sample();
  /// How many tokens there are so far, in all samples.
  [[nodiscard]] std::int64_t rows() const { return std::ssize(sources_); }

  /// There is a mask only where a token needs one, unless `always_masks`.
  [[nodiscard]] PrefixLayout finish(bool always_masks) const;

 private:
  std::int64_t given_rows_;
  std::int64_t length_ = 0;
  std::vector<std::int64_t> starts_{0};
  std::vector<std::int64_t> valid_;
  std::vector<std::int64_t> token_ids_;
  std::vector<std::int64_t> sources_;
  std::vector<std::int64_t> positions_;
  std::vector<std::int64_t> lengths_;
};

/// Whether prompts are padded to one of a few lengths. Packing them is better still, so this is for
/// a graph, or for a user who has asked for buckets in place of packing.
bool pads_to_buckets(bool in_graph);

/// The length that prompts are padded to, of at most `limit`; 0 if they are not padded.
std::int64_t padded_prompt_length(std::span<const std::vector<std::int64_t>> prompts,
                                  std::int64_t limit, bool in_graph);

/// How many absent cameras are encoded, as black pictures, only to be masked: as in the reference,
/// or none.
std::int64_t masked_cameras(std::int64_t absent);

/// A backbone's keys and values for the prefixes of a batch.
struct EncodedPrefix {
  std::vector<kernels::KeyValues> layers;
  /// Each sample's number of valid tokens, int64 [B].
  at::Tensor lengths;
};

/// Each sample's keys and values of all layers as one tensor [layers, 2, tokens, Hkv, D].
std::vector<at::Tensor> split_by_sample(const std::vector<kernels::KeyValues>& layers);
/// The reverse, for samples that divide as `sequences` do.
std::vector<kernels::KeyValues> join_samples(const std::vector<at::Tensor>& samples,
                                             const kernels::Sequences& sequences);

}  // namespace sinew
