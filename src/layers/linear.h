#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "layers/parameters.h"

namespace sinew {

struct LinearOptions {
  bool bias = false;
  /// Whether it maps one hidden state to another, unlike a model's first and last projections.
  bool hidden = true;
  /// Unset: a deviation of 1 / sqrt(inputs), and zeros.
  Initializer weight_initializer;
  Initializer bias_initializer;
  /// Computed in float32 at every `--precision`.
  bool sensitive = false;
};

/// Every projection of every model. Packing and the fusion of neighbours live here, once.
class Linear {
 public:
  /// Declares `weight` [size, inputs...] and `bias` [size] in `scope`.
  struct Output {
    Scope scope;
    std::int64_t size;
  };

  /// Several projections of one input, which run as one product where that is enabled.
  /// `inputs` has several axes for a convolution over patches, whose input comes flattened.
  Linear(const std::vector<Output>& outputs, const Shape& inputs,
         const LinearOptions& options = {});
  Linear(const Scope& scope, std::int64_t inputs, std::int64_t outputs,
         const LinearOptions& options = {})
      : Linear({{.scope = scope, .size = outputs}}, {inputs}, options) {}

  /// x [T, inputs] to the outputs side by side. Only for a layer that `is_one_product`.
  at::Tensor operator()(const at::Tensor& x) const;
  /// Each output by itself. One that was declared unread is not computed, and is undefined.
  [[nodiscard]] std::vector<at::Tensor> separately(const at::Tensor& x) const;
  [[nodiscard]] bool is_one_product() const { return products_.size() == 1; }

 private:
  class Product;

  std::size_t output_count_;
  std::vector<std::shared_ptr<Product>> products_;
};

}  // namespace sinew
