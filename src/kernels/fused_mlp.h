#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/simd/mlp_loops.h"

namespace sinew::kernels {

/// A small perceptron on the CPU, run forwards and backwards a few samples at a time, so that no
/// activation leaves the cache. A sample's output does not depend on those beside it. It needs
/// `simd::mlp_loops()`, and its plain twin is the same layers under autograd.
class FusedMlp {
 public:
  /// Contiguous float32: [outputs, inputs] and [outputs].
  struct Layer {
    at::Tensor weight;
    at::Tensor bias;
  };

  /// The most samples of a pass.
  static constexpr std::int64_t kBlockRows = 96;

  FusedMlp(std::vector<Layer> layers, simd::MlpActivation activation);

  /// Copies the weights. Call it whenever they have changed, with no pass under way.
  void refresh();

  /// Gradients are summed in a layout of this class's own, of this many values.
  [[nodiscard]] std::int64_t sums_size() const { return sums_size_; }
  /// Writes such sums as each layer's weight and then its bias, one after another.
  void unpack(const float* sums, std::span<float> gradients) const;

  /// One thread's memory for a block of samples. It must not outlive the perceptron.
  class Pass {
   public:
    explicit Pass(const FusedMlp& mlp);

    /// Where the caller puts the samples.
    [[nodiscard]] simd::Output inputs() const { return values_.front(); }
    /// Returns the outputs, which the caller replaces by their gradients before `backward`.
    [[nodiscard]] simd::Output forward(std::int64_t rows) const;
    void backward(std::int64_t rows, float* sums) const;

   private:
    const FusedMlp* mlp_;
    at::Tensor memory_;
    /// Each layer's inputs, and then the last one's outputs.
    std::vector<simd::Output> values_;
    /// Of each layer's outputs, before the activation.
    std::vector<simd::Output> gradients_;
  };

 private:
  struct PackedLayer {
    Layer source;
    std::int64_t inputs;
    std::int64_t outputs;
    /// The transposed weight, with the bias as a last row. Its sums are laid out likewise.
    at::Tensor transposed;
    at::Tensor padded;
    std::int64_t sums_offset;
  };

  std::vector<PackedLayer> layers_;
  simd::MlpActivation activation_;
  std::int64_t sums_size_ = 0;
};

}  // namespace sinew::kernels
