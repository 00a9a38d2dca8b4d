#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

#include "kernels/convolution.h"
#include "layers/parameters.h"

namespace sinew {

enum class ResNetNorm : std::uint8_t {
  /// Batch norm whose statistics, weight and bias are all buffers.
  kFrozenBatch,
  kBatch,
  /// Groups of 16 channels.
  kGroup,
};

/// A square convolution, padded so that only its stride changes the picture's size.
struct UnitShape {
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  std::int64_t kernel = 3;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
};

/// A convolution and its norm, then an optional residual and ReLU.
class ResNetUnit {
 public:
  ResNetUnit(const Scope& convolution, const Scope& norm, const UnitShape& shape, ResNetNorm kind);
  ResNetUnit(const ResNetUnit&) = delete;
  ResNetUnit& operator=(const ResNetUnit&) = delete;

  /// x [N, H, W, inputs]. `ending` has no bias.
  at::Tensor operator()(const at::Tensor& x, bool training, kernels::Ending ending) const;

 private:
  struct Affine {
    at::Tensor scale;
    at::Tensor shift;
  };

  [[nodiscard]] bool can_fold() const;
  /// What a batch norm does with its running statistics.
  [[nodiscard]] Affine affine() const;
  void pack(const at::Tensor& weight) const;
  /// In training, packs a unit through which no gradient passes, and again if its values change.
  void pack_if_frozen(const at::Tensor& x, const at::Tensor& residual) const;
  [[nodiscard]] at::Tensor folded(const at::Tensor& x, kernels::Ending ending) const;
  [[nodiscard]] at::Tensor normalized(const at::Tensor& x, bool training) const;

  const ParameterSet* set_;
  ResNetNorm kind_;
  kernels::Stepping stepping_;
  Parameter* weight_;
  Parameter* gain_ = nullptr;
  Parameter* bias_ = nullptr;
  Parameter* mean_ = nullptr;
  Parameter* variance_ = nullptr;
  Parameter* batches_ = nullptr;
  mutable std::optional<kernels::PackedConvolution> packed_;
  /// Defined if the norm is folded into `packed_`.
  mutable at::Tensor packed_shift_;
  mutable std::int64_t packed_version_ = 0;
};

}  // namespace sinew
