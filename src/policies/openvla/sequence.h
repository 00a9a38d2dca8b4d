#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "policies/prefix.h"

namespace sinew::openvla {

using TokenIds = std::vector<std::int64_t>;

enum class PaddingSide : std::uint8_t { kRight, kLeft };

/// What surrounds each sample's text.
struct SequenceShape {
  /// Of all its cameras.
  std::int64_t patches = 0;
  bool has_state = false;
  /// OFT's empty tokens, one for each value of the chunk, and the token that closes them.
  std::int64_t placeholders = 0;
  std::int64_t end_token = 0;
  /// Where samples are not packed.
  PaddingSide padding = PaddingSide::kRight;
};

/// A batch's tokens. Each sample is its first token, its patches, its state, the rest of its
/// prompt, and then its answer or the placeholders.
struct Sequence {
  /// Its given rows are all patches, all states, and one row of zeros.
  PrefixLayout layout;
  /// The rows that predict something, sample after sample: the prompt's last, and then those of
  /// the answer, or all placeholders but the last. int64, on the device.
  at::Tensor read_rows;

  /// `answers` is empty, or has each sample's action tokens. No prompt is empty.
  static Sequence of(std::span<const TokenIds> prompts, std::span<const TokenIds> answers,
                     const SequenceShape& shape, c10::Device device);
};

}  // namespace sinew::openvla
