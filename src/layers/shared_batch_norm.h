#pragma once

#include <ATen/core/Tensor.h>

#include "layers/parameters.h"

namespace sinew {

/// A batch norm in training, whose batch is divided over `peers`.
struct SharedBatchNorm {
  Peers* peers = nullptr;
  const Parameter* gain = nullptr;
  const Parameter* bias = nullptr;
  /// The running statistics. They follow the whole batch, except in a recomputation.
  const Parameter* mean = nullptr;
  const Parameter* variance = nullptr;
  double momentum = 0;
  double eps = 0;

  /// This rank's rows x [..., channels], as if they had been normalised with everybody's.
  at::Tensor operator()(const at::Tensor& x) const;
};

}  // namespace sinew
