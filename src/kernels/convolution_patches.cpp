#include <ATen/ATen.h>

#include <algorithm>

#include "kernels/convolution_methods.h"
#include "kernels/matmul.h"
#include "kernels/product.h"

namespace sinew::kernels {
namespace {

// A block of patches stays in the second-level cache, unless that leaves it too few rows to repay
// reading the weight.
constexpr std::int64_t kPatchBlockValues = 32768;
constexpr std::int64_t kLeastPatchRows = 192;
// Bounds the patches that the backward pass holds, down to one picture's.
constexpr std::int64_t kBackwardPatchValues = std::int64_t{1} << 20U;

/// Where the patches of pictures [N, H, W, C] lie. They are numbered as the output's pixels are.
class Patches {
 public:
  Patches(const at::Tensor& x, const KernelPart& part)
      : part_(part),
        height_(x.size(1)),
        width_(x.size(2)),
        channels_(x.size(3)),
        rows_(convolved_size(height_, part.size, part.stepping)),
        columns_(convolved_size(width_, part.size, part.stepping)) {}

  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] std::int64_t columns() const { return columns_; }
  [[nodiscard]] std::int64_t per_picture() const { return rows_ * columns_; }
  [[nodiscard]] std::int64_t depth() const { return part_.rows.size() * line(); }

  /// [range.size(), depth()].
  [[nodiscard]] at::Tensor gather(const at::Tensor& x, Range range) const {
    if (part_.size == 1 && part_.stepping.stride == 1 && part_.stepping.padding == 0) {
      return x.view({-1, channels_}).narrow(0, range.begin, range.size());
    }
    at::Tensor patches = allocate({range.size(), depth()});
    const simd::Output to = output_rows(patches);
    const simd::Input pictures{x.const_data_ptr<float>(), height_ * width_ * channels_};
    for_each_share({range.size(), depth() / 4}, [&](Range share) {
      for (std::int64_t i = share.begin; i < share.end; ++i) {
        const auto [picture, pixel] = std::div(range.begin + i, per_picture());
        gather_one(pictures[picture], pixel, to[i]);
      }
    });
    return patches;
  }

  /// The transpose of `gather`, for whole pictures. Each line of `x` is summed by one thread.
  void scatter(simd::Input patches, const at::Tensor& x) const {
    const simd::Output lines{x.mutable_data_ptr<float>(), width_ * channels_};
    for_each_share({x.size(0) * height_, lines.stride}, [&](Range share) {
      for (std::int64_t i = share.begin; i < share.end; ++i) {
        const auto [picture, y] = std::div(i, height_);
        std::fill_n(lines[i], lines.stride, 0.0F);
        for (std::int64_t tap = part_.rows.begin; tap < part_.rows.end; ++tap) {
          const auto [row, rest] = std::div(y - position(0, tap), part_.stepping.stride);
          if (rest != 0 || row < 0 || row >= rows_) continue;
          scatter_line(
              patches.from(((picture * rows_) + row) * columns_, (tap - part_.rows.begin) * line()),
              lines[i]);
        }
      }
    });
  }

 private:
  /// The values of one row of a patch.
  [[nodiscard]] std::int64_t line() const { return part_.columns.size() * channels_; }

  [[nodiscard]] std::int64_t position(std::int64_t output, std::int64_t tap) const {
    return (output * part_.stepping.stride) + (tap * part_.stepping.dilation) -
           part_.stepping.padding;
  }

  void gather_one(const float* picture, std::int64_t pixel, float* to) const {
    const auto [row, column] = std::div(pixel, columns_);
    const std::int64_t left = position(column, part_.columns.begin);
    const bool is_one_run =
        part_.stepping.dilation == 1 && left >= 0 && left + part_.columns.size() <= width_;
    for (std::int64_t tap = part_.rows.begin; tap < part_.rows.end; ++tap, to += line()) {
      const std::int64_t y = position(row, tap);
      const bool is_inside = y >= 0 && y < height_;
      if (is_inside && is_one_run) {
        std::copy_n(picture + (((y * width_) + left) * channels_), line(), to);
        continue;
      }
      std::fill_n(to, line(), 0.0F);
      for (std::int64_t j = 0; is_inside && j < part_.columns.size(); ++j) {
        const std::int64_t x = left + (j * part_.stepping.dilation);
        if (x < 0 || x >= width_) continue;
        std::copy_n(picture + (((y * width_) + x) * channels_), channels_, to + (j * channels_));
      }
    }
  }

  void scatter_line(simd::Input patches, float* to) const {
    const std::int64_t stride = part_.stepping.stride;
    for (std::int64_t j = 0; j < part_.columns.size(); ++j) {
      const std::int64_t left = position(0, part_.columns.begin + j);
      const std::int64_t first = divide_up(std::max<std::int64_t>(-left, 0), stride);
      const std::int64_t end = std::min(columns_, divide_up(width_ - left, stride));
      if (first >= end) continue;
      simd::loops()->add({end - first, channels_}, patches.from(first, j * channels_),
                         {to + ((left + (first * stride)) * channels_), stride * channels_});
    }
  }

  KernelPart part_;
  std::int64_t height_;
  std::int64_t width_;
  std::int64_t channels_;
  std::int64_t rows_;
  std::int64_t columns_;
};

class PatchFilter : public PreparedFilter {
 public:
  PatchFilter(const at::Tensor& taps, const KernelPart& part, Precision precision)
      : part_(part), outputs_(taps.size(0)), matrix_(taps.flatten(1), precision) {}

  [[nodiscard]] at::Tensor apply(const at::Tensor& x, const Ending& ending) const override {
    const Patches patches(x, part_);
    at::Tensor y = allocate({x.size(0), patches.rows(), patches.columns(), outputs_});
    const simd::Output to{y.mutable_data_ptr<float>(), outputs_};
    const simd::Input residual{input_rows(ending.residual).data, outputs_};
    const std::int64_t limit = std::max(kLeastPatchRows, kPatchBlockValues / patches.depth());
    for_each_block(x.size(0) * patches.per_picture(), limit, [&](Range block) {
      const at::Tensor sums = matrix_.multiply(patches.gather(x, block), {});
      for_each_share({block.size(), outputs_ / 4}, [&](Range share) {
        const std::int64_t first = block.begin + share.begin;
        simd::picture_loops()->finish(
            {share.size(), outputs_}, input_rows(sums).from(share.begin),
            {input_rows(ending.bias).data, residual.from(first), ending.relu}, to.from(first));
      });
    });
    return y;
  }

 private:
  KernelPart part_;
  std::int64_t outputs_;
  PackedMatrix matrix_;
};

void for_each_run_of_pictures(std::int64_t count, const Patches& patches,
                              c10::function_ref<void(Range)> work) {
  const std::int64_t step =
      divide_up(kBackwardPatchValues, patches.per_picture() * patches.depth());
  const std::int64_t runs = divide_up(count, step);
  for (std::int64_t run = 0; run < runs; ++run) work(share_of(count, run, runs));
}

}  // namespace

std::unique_ptr<PreparedFilter> prepare_for_patches(const at::Tensor& taps, const KernelPart& part,
                                                    Precision precision) {
  return std::make_unique<PatchFilter>(taps, part, precision);
}

at::Tensor patches_input_gradient(const at::Tensor& grad, const at::Tensor& x,
                                  const at::Tensor& taps, const KernelPart& part) {
  const Patches patches(x, part);
  at::Tensor grad_x = allocate(x.sizes());
  for_each_run_of_pictures(x.size(0), patches, [&](Range pictures) {
    const at::Tensor of_patches =
        allocate({pictures.size() * patches.per_picture(), patches.depth()});
    multiply({.extent = {of_patches.size(0), patches.depth()},
              .depth = taps.size(0),
              .a = {input_rows(grad)[pictures.begin], taps.size(0)},
              .b = {taps.const_data_ptr<float>(), patches.depth()},
              .c = output_rows(of_patches)});
    patches.scatter(input_rows(of_patches), grad_x.narrow(0, pictures.begin, pictures.size()));
  });
  return grad_x;
}

at::Tensor patches_taps_gradient(const at::Tensor& grad, const at::Tensor& x,
                                 const KernelPart& part) {
  const Patches patches(x, part);
  const std::int64_t outputs = grad.size(3);
  at::Tensor grad_taps = allocate({outputs, part.rows.size(), part.columns.size(), x.size(3)});
  for_each_run_of_pictures(x.size(0), patches, [&](Range pictures) {
    const at::Tensor gathered = patches.gather(
        x, {pictures.begin * patches.per_picture(), pictures.end * patches.per_picture()});
    multiply({.extent = {outputs, patches.depth()},
              .depth = gathered.size(0),
              .a = simd::Matrix{input_rows(grad)[pictures.begin], outputs}.transposed(),
              .b = simd::Matrix::of(input_rows(gathered)),
              .c = output_rows(grad_taps),
              .start = pictures.begin == 0 ? simd::Input{} : input_rows(grad_taps)});
  });
  return grad_taps;
}

}  // namespace sinew::kernels
