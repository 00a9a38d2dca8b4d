#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "base/random.h"
#include "layers/recomputation.h"

namespace sinew {

/// Zeroes a share of the values and scales up the rest. A sample's mask follows from its stream
/// alone, and is the same on every device. The default one does nothing.
class Dropout {
 public:
  Dropout() = default;
  /// `rate` is in [0, 1). The streams, one per sample, must outlive this object.
  Dropout(double rate, std::span<Random> streams) : rate_(rate), streams_(streams) {}

  [[nodiscard]] bool is_active() const { return rate_ > 0; }

  /// x [..., columns], whose rows divide evenly among the samples in order. Leaving out a sample's
  /// last rows changes no other draw.
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  friend class KeptArgument<Dropout>;

  double rate_ = 0;
  std::span<Random> streams_;
};

/// A recomputation draws from copies of the streams as the block first found them.
template <>
class KeptArgument<Dropout> {
 public:
  explicit KeptArgument(const Dropout& dropout)
      : rate_(dropout.rate_), streams_(dropout.streams_.begin(), dropout.streams_.end()) {}
  [[nodiscard]] Dropout get() { return {rate_, streams_}; }

 private:
  double rate_;
  std::vector<Random> streams_;
};

}  // namespace sinew
