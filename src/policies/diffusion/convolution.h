#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "kernels/group_norm.h"
#include "kernels/matmul.h"
#include "kernels/windows.h"
#include "layers/linear.h"

/// Convolutions over time, on series [B, T, C]. Each is one product with all B * T windows, so it
/// reads its weight once, and has `Linear`'s packing and precisions.
namespace sinew::diffusion {

/// A bias and PyTorch's initial values, for a layer that sums `fan_in` values. A sensitive one
/// stays in float32.
LinearOptions torch_layer(std::int64_t fan_in, bool sensitive);

struct ConvolutionShape {
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  bool sensitive = false;
};

/// Conv1d, padded by half its kernel.
class Convolution {
 public:
  Convolution(const Scope& scope, const ConvolutionShape& shape);
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  kernels::Windowing windowing_;
  Linear product_;
};

/// A convolution, a group norm, Mish, and a modulation if one is given. The result is float32.
class NormedConvolution {
 public:
  NormedConvolution(const Scope& scope, const ConvolutionShape& shape, std::int64_t groups);
  at::Tensor operator()(const at::Tensor& x, const kernels::Film& film = {}) const;

 private:
  Convolution convolution_;
  std::int64_t groups_;
  const Parameter* gain_;
  const Parameter* bias_;
};

/// The ConvTranspose1d that doubles the number of steps.
class Upsampling {
 public:
  Upsampling(const Scope& scope, std::int64_t width);
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  const ParameterSet* set_;
  Parameter* weight_;
  const Parameter* bias_;
  /// Filled while the weights load, by when this object may have moved.
  std::shared_ptr<std::optional<kernels::PackedMatrix>> packed_;
};

}  // namespace sinew::diffusion
