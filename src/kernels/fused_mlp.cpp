#include "kernels/fused_mlp.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

namespace sinew::kernels {
namespace {

/// Whole cache lines, which every vector size divides. Wide rows get an odd number of them, or
/// else a column would fall into a few of the cache's sets.
std::int64_t padded_stride(std::int64_t columns) {
  constexpr std::int64_t kLine = 16;
  const std::int64_t lines = (columns + kLine - 1) / kLine;
  return kLine * (lines % 4 == 0 ? lines + 1 : lines);
}

simd::Output padded_rows(const at::Tensor& matrix) {
  return {matrix.mutable_data_ptr<float>(), matrix.size(1)};
}

}  // namespace

FusedMlp::FusedMlp(std::vector<Layer> layers, simd::MlpActivation activation)
    : activation_(activation) {
  for (Layer& layer : layers) {
    const std::int64_t outputs = layer.weight.size(0);
    const std::int64_t inputs = layer.weight.size(1);
    layers_.push_back({.source = std::move(layer),
                       .inputs = inputs,
                       .outputs = outputs,
                       .transposed = at::zeros({inputs + 1, padded_stride(outputs)}),
                       .padded = at::zeros({outputs, padded_stride(inputs)}),
                       .sums_offset = sums_size_});
    sums_size_ += layers_.back().transposed.numel();
  }
  refresh();
}

void FusedMlp::refresh() {
  for (const PackedLayer& layer : layers_) {
    const simd::Input weight{layer.source.weight.const_data_ptr<float>(), layer.inputs};
    const simd::Output transposed = padded_rows(layer.transposed);
    const simd::Output padded = padded_rows(layer.padded);
    simd::loops()->transpose({layer.outputs, layer.inputs}, weight, transposed);
    std::copy_n(layer.source.bias.const_data_ptr<float>(), layer.outputs, transposed[layer.inputs]);
    for (std::int64_t row = 0; row < layer.outputs; ++row) {
      std::copy_n(weight[row], layer.inputs, padded[row]);
    }
  }
}

void FusedMlp::unpack(const float* sums, std::span<float> gradients) const {
  float* next = gradients.data();
  for (const PackedLayer& layer : layers_) {
    const simd::Input own{sums + layer.sums_offset, layer.transposed.size(1)};
    simd::loops()->transpose({layer.inputs, layer.outputs}, own, {next, layer.inputs});
    next = std::copy_n(own[layer.inputs], layer.outputs, next + (layer.inputs * layer.outputs));
  }
}

FusedMlp::Pass::Pass(const FusedMlp& mlp) : mlp_(&mlp) {
  std::int64_t columns = padded_stride(mlp.layers_.front().inputs);
  for (const PackedLayer& layer : mlp.layers_) columns += 2 * padded_stride(layer.outputs);
  memory_ = at::zeros({kBlockRows * columns});
  auto take_rows = [next = memory_.mutable_data_ptr<float>()](std::int64_t width) mutable {
    const std::int64_t stride = padded_stride(width);
    return simd::Output{std::exchange(next, next + (kBlockRows * stride)), stride};
  };
  values_.push_back(take_rows(mlp.layers_.front().inputs));
  for (const PackedLayer& layer : mlp.layers_) {
    values_.push_back(take_rows(layer.outputs));
    gradients_.push_back(take_rows(layer.outputs));
  }
  gradients_.back() = values_.back();
}

simd::Output FusedMlp::Pass::forward(std::int64_t rows) const {
  const simd::MlpLoops& loops = *simd::mlp_loops();
  for (std::size_t i = 0; i < mlp_->layers_.size(); ++i) {
    const PackedLayer& layer = mlp_->layers_[i];
    const simd::Output transposed = padded_rows(layer.transposed);
    loops.multiply({.extent = {rows, layer.outputs},
                    .depth = layer.inputs,
                    .a = simd::Matrix::of(values_[i]),
                    .b = transposed,
                    .start = {transposed[layer.inputs], 0},
                    .c = values_[i + 1]});
    if (i + 1 < mlp_->layers_.size()) {
      loops.activate(mlp_->activation_, {rows, layer.outputs}, values_[i + 1]);
    }
  }
  return values_.back();
}

void FusedMlp::Pass::backward(std::int64_t rows, float* sums) const {
  const simd::MlpLoops& loops = *simd::mlp_loops();
  for (std::size_t i = mlp_->layers_.size(); i-- > 0;) {
    const PackedLayer& layer = mlp_->layers_[i];
    const simd::Output own{sums + layer.sums_offset, layer.transposed.size(1)};
    loops.multiply({.extent = {layer.inputs, layer.outputs},
                    .depth = rows,
                    .a = simd::Matrix::of(values_[i]).transposed(),
                    .b = gradients_[i],
                    .start = own,
                    .c = own});
    loops.add_rows({rows, layer.outputs}, gradients_[i], own[layer.inputs]);
    if (i == 0) break;
    loops.multiply({.extent = {rows, layer.inputs},
                    .depth = layer.outputs,
                    .a = simd::Matrix::of(gradients_[i]),
                    .b = padded_rows(layer.padded),
                    .c = gradients_[i - 1]});
    loops.activate_backward(mlp_->activation_, {rows, layer.inputs}, values_[i], gradients_[i - 1]);
  }
}

}  // namespace sinew::kernels
