#pragma once

#include <cmath>

#include "kernels/cuda/packs.h"

// A row of a gain, shift or gate serves `group_rows` consecutive rows of x.
namespace sinew::kernels::cuda {

/// x + gate * branch, where x counts as 0 and the gate as 1 if they do not exist.
struct GatedSum {
  Rows x;
  Rows branch;
  Rows gate;
  int group_rows = 1;

  [[nodiscard]] C10_HOST_DEVICE Pack load(int row, int pack) const {
    const Pack base = x.load_or(row, pack, 0);
    if (!branch.exists()) return base;
    const Pack added = branch.load(row, pack);
    const Pack factor = gate.load_or(row / group_rows, pack, 1);
    return make_pack([&](int i) { return base[i] + (factor[i] * added[i]); });
  }
};

struct ResidualKernel {
  int rows;
  int packs;
  GatedSum sum;
  Rows result;

  [[nodiscard]] C10_HOST_DEVICE int items() const { return rows * packs; }

  C10_HOST_DEVICE void operator()(int item) const {
    result.store(item / packs, item % packs, sum.load(item / packs, item % packs));
  }
};

/// What a norm found of one row, for its backward pass.
struct RowStatistics {
  float mean = 0;
  float inverse_deviation = 1;

  [[nodiscard]] C10_HOST_DEVICE float normalize(float value) const {
    return (value - mean) * inverse_deviation;
  }
};

struct NormConstants {
  float gain_offset = 0;
  float eps = 0;
  /// Whether the mean is subtracted, as in a layer norm.
  bool centered = false;
};

/// Every kind of norm, of a residual sum that it can also keep.
struct NormKernel {
  int rows;
  int packs;
  int group_rows;
  NormConstants constants;
  GatedSum input;
  Rows gain;
  Rows shift;
  Rows normed;
  /// These two need not exist.
  Rows kept_input;
  RowStatistics* statistics;

  template <class Block>
  C10_HOST_DEVICE void operator()(int row, const Block& block) const {
    const auto width = static_cast<float>(packs * kPackSize);
    // Later passes find the row in the cache.
    const auto mean_of = [&](const auto& function) {
      const auto of_pack = [&](int pack) {
        const Pack x = input.load(row, pack);
        return sum_lanes([&](int i) { return function(x[i]); });
      };
      return block.sum(of_pack) / width;
    };
    const float mean = constants.centered ? mean_of([](float x) { return x; }) : 0;
    const float variance = mean_of([&](float x) { return (x - mean) * (x - mean); });
    const RowStatistics found{mean, 1 / sqrtf(variance + constants.eps)};
    block.each([&](int pack) {
      const Pack x = input.load(row, pack);
      const Pack factor = gain.load(row / group_rows, pack);
      const Pack added = shift.load_or(row / group_rows, pack, 0);
      normed.store(row, pack, make_pack([&](int i) {
                     return (found.normalize(x[i]) * (constants.gain_offset + factor[i])) +
                            added[i];
                   }));
      if (kept_input.exists()) kept_input.store(row, pack, x);
      if (statistics != nullptr && pack == 0) statistics[row] = found;
    });
  }
};

struct NormBackwardKernel {
  int rows;
  int packs;
  int group_rows;
  NormConstants constants;
  Rows x;
  Rows gain;
  Rows grad;
  const RowStatistics* statistics;
  Rows grad_x;

  template <class Block>
  C10_HOST_DEVICE void operator()(int row, const Block& block) const {
    const auto width = static_cast<float>(packs * kPackSize);
    const RowStatistics found = statistics[row];
    const auto before_gain = [&](int pack) {
      const Pack incoming = grad.load(row, pack);
      const Pack factor = gain.load(row / group_rows, pack);
      return make_pack([&](int i) { return incoming[i] * (constants.gain_offset + factor[i]); });
    };
    const auto along_x = [&](int pack) {
      const Pack g = before_gain(pack);
      const Pack values = x.load(row, pack);
      return sum_lanes([&](int i) { return g[i] * found.normalize(values[i]); });
    };
    const auto along_ones = [&](int pack) {
      const Pack g = before_gain(pack);
      return sum_lanes([&](int i) { return g[i]; });
    };
    const float slope = block.sum(along_x) / width;
    const float level = constants.centered ? block.sum(along_ones) / width : 0;
    block.each([&](int pack) {
      const Pack g = before_gain(pack);
      const Pack values = x.load(row, pack);
      grad_x.store(row, pack, make_pack([&](int i) {
                     return found.inverse_deviation *
                            (g[i] - level - (slope * found.normalize(values[i])));
                   }));
    });
  }
};

/// Sums down the columns of grad * factor, and of grad, for the gradients of gains, gates and
/// shifts. Each group's rows are cut into pieces, and each piece gives one row of sums: without
/// atomics, the result is the same on every run.
struct ColumnSumsKernel {
  static constexpr int kPieceRows = 32;

  int groups;
  int group_rows;
  int packs;
  Rows grad;
  Rows factor;
  /// If not null, the factor is normalised by these first.
  const RowStatistics* statistics;
  /// [groups * pieces, W]. The second need not exist.
  Rows product_sums;
  Rows grad_sums;

  [[nodiscard]] C10_HOST_DEVICE int pieces() const {
    return (group_rows + kPieceRows - 1) / kPieceRows;
  }
  [[nodiscard]] C10_HOST_DEVICE int items() const { return groups * pieces() * packs; }

  C10_HOST_DEVICE void operator()(int item) const {
    const int pack = item % packs;
    const int piece = item / packs;
    const int group_start = piece / pieces() * group_rows;
    const int first = group_start + (piece % pieces() * kPieceRows);
    Pack products{};
    Pack grads{};
    for (int row = first; row < first + kPieceRows && row < group_start + group_rows; ++row) {
      const RowStatistics found = statistics == nullptr ? RowStatistics() : statistics[row];
      const Pack g = grad.load(row, pack);
      const Pack f = factor.load(row, pack);
      products = make_pack([&](int i) { return products[i] + (g[i] * found.normalize(f[i])); });
      grads = make_pack([&](int i) { return grads[i] + g[i]; });
    }
    product_sums.store(piece, pack, products);
    if (grad_sums.exists()) grad_sums.store(piece, pack, grads);
  }
};

}  // namespace sinew::kernels::cuda
