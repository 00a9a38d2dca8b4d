#pragma once

#include <cmath>

#include "kernels/cuda/packs.h"

// For S sequences of one length. Each sees a context's keys, then its own, then padding that
// brings their number to whole packs.
namespace sinew::kernels::cuda {

/// One source of keys, whose sequences have `length` rows each. It is absent if that is 0.
struct KeySource {
  int length = 0;
  /// Consecutive query sequences that share one of its sequences.
  int sharers = 1;
  /// [T, Hkv * D].
  Rows keys;
  Rows values;
  /// [T], or null if all are.
  const bool* valid = nullptr;

  [[nodiscard]] C10_HOST_DEVICE int row(int sequence, int key) const {
    return (sequence / sharers * length) + key;
  }
  [[nodiscard]] C10_HOST_DEVICE bool shows(int sequence, int key) const {
    return key < length && (valid == nullptr || valid[row(sequence, key)]);
  }
};

/// Lays keys and values out as [S, Hkv, padded keys, D]. Those that are hidden become zeros.
struct JoinKeysKernel {
  int sequences;
  int heads;
  int padded_keys;
  /// In a head.
  int packs;
  KeySource context;
  KeySource own;
  Rows keys;
  Rows values;

  [[nodiscard]] C10_HOST_DEVICE int items() const {
    return sequences * heads * padded_keys * packs;
  }

  C10_HOST_DEVICE void operator()(int item) const {
    const int row = item / packs;
    const int pack = item % packs;
    const int key = row % padded_keys;
    const int head = row / padded_keys % heads;
    const int sequence = row / padded_keys / heads;
    const auto copy_from = [&](const KeySource& source, int index) {
      const bool is_shown = source.shows(sequence, index);
      const int from = source.row(sequence, index);
      const int column = (head * packs) + pack;
      const Pack key_pack = is_shown ? source.keys.load(from, column) : Pack{};
      const Pack value_pack = is_shown ? source.values.load(from, column) : Pack{};
      keys.store(row, pack, key_pack);
      values.store(row, pack, value_pack);
    };
    if (key < context.length) {
      copy_from(context, key);
    } else {
      copy_from(own, key - context.length);
    }
  }
};

/// Scales, masks and normalises scores [S, Hkv, queries, group, padded keys].
struct SoftmaxKernel {
  int rows;
  int packs;
  int heads;
  int queries;
  int group;
  bool is_causal;
  float scale;
  KeySource context;
  KeySource own;
  Rows scores;
  Rows weights;

  template <class Block>
  C10_HOST_DEVICE void operator()(int row, const Block& block) const {
    // Finite, so that a query that sees nothing gets finite weights.
    constexpr float kHidden = -1e30F;
    const int query = row / group % queries;
    const int sequence = row / group / queries / heads;
    const auto is_seen = [&](int key) {
      if (key < context.length) return context.shows(sequence, key);
      const int index = key - context.length;
      return own.shows(sequence, index) && (!is_causal || index <= query);
    };
    const auto logits = [&](int pack) {
      const Pack raw = scores.load(row, pack);
      return make_pack(
          [&](int i) { return is_seen((pack * kPackSize) + i) ? raw[i] * scale : kHidden; });
    };
    const float top = block.max([&](int pack) {
      const Pack x = logits(pack);
      float largest = x[0];
      for (int i = 1; i < kPackSize; ++i) largest = fmaxf(largest, x[i]);
      return largest;
    });
    const float share = 1 / block.sum([&](int pack) {
      const Pack x = logits(pack);
      return sum_lanes([&](int i) { return expf(x[i] - top); });
    });
    block.each([&](int pack) {
      const Pack x = logits(pack);
      weights.store(row, pack, make_pack([&](int i) { return expf(x[i] - top) * share; }));
    });
  }
};

}  // namespace sinew::kernels::cuda
