#include "policies/openvla/pictures.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "batch/cropped_picture.h"
#include "device/transfer.h"
#include "policies/inputs.h"

namespace sinew::openvla {
namespace {

at::Tensor as_levels(const at::Tensor& pictures) {
  return pictures.scalar_type() == at::kByte
             ? pictures
             : (pictures * 255).round_().clamp_(0, 255).to(at::kByte);
}

// ATen's antialiased kernel has coarser weights than Pillow, and can be two levels from it.
constexpr int kWeightBits = 22;
constexpr std::int32_t kHalfLevel = 1 << (kWeightBits - 1);

/// The lines, from `first` on, that make one line of the result.
struct CubicTaps {
  std::int64_t first = 0;
  std::vector<std::int32_t> weights;
};

/// Keys' kernel, with a = -0.5.
double cubic(double x) {
  if (x < 1) return (((1.5 * x) - 2.5) * x * x) + 1;
  return x < 2 ? (((((x - 5) * x) + 8) * x) - 4) * -0.5 : 0;
}

/// The filter widens when it shrinks.
std::vector<CubicTaps> cubic_taps(std::int64_t from, std::int64_t to) {
  const double step = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = std::max(step, 1.0);
  std::vector<CubicTaps> lines(to);
  for (std::int64_t line = 0; line < to; ++line) {
    const double centre = (static_cast<double>(line) + 0.5) * step;
    CubicTaps& taps = lines[line];
    taps.first = std::max<std::int64_t>(std::lround(centre - (2 * stretch)), 0);
    std::vector<double> weights(std::min<std::int64_t>(std::lround(centre + (2 * stretch)), from) -
                                taps.first);
    double sum = 0;
    for (std::int64_t source = taps.first; double& weight : weights) {
      weight = cubic(std::abs(static_cast<double>(source++) - centre + 0.5) / stretch);
      sum += weight;
    }
    for (const double weight : weights) {
      taps.weights.push_back(
          static_cast<std::int32_t>(std::lround(weight / sum * (1 << kWeightBits))));
    }
  }
  return lines;
}

std::uint8_t level_of(std::int32_t sum) {
  return static_cast<std::uint8_t>(std::clamp(sum >> kWeightBits, 0, 255));
}

/// Across and then down, with 8 bits in between. Both pictures are contiguous.
void stretch(const at::Tensor& picture, const std::vector<CubicTaps>& columns,
             const std::vector<CubicTaps>& rows, const at::Tensor& result) {
  std::vector<std::int32_t> sums(3 * columns.size());
  std::vector<std::uint8_t> narrowed(picture.size(0) * sums.size());
  std::uint8_t* next = narrowed.data();
  for (std::int64_t y = 0; y < picture.size(0); ++y) {
    const std::uint8_t* row = picture.const_data_ptr<std::uint8_t>() + (3 * y * picture.size(1));
    for (const CubicTaps& taps : columns) {
      std::array pixel{kHalfLevel, kHalfLevel, kHalfLevel};
      for (const std::uint8_t* level = row + (3 * taps.first); const auto weight : taps.weights) {
        for (std::int32_t& sum : pixel) sum += weight * *level++;
      }
      next = std::ranges::transform(pixel, next, level_of).out;
    }
  }
  next = result.mutable_data_ptr<std::uint8_t>();
  for (const CubicTaps& taps : rows) {
    std::ranges::fill(sums, kHalfLevel);
    const std::uint8_t* level = &narrowed[taps.first * sums.size()];
    for (const std::int32_t weight : taps.weights) {
      for (std::int32_t& sum : sums) sum += weight * *level++;
    }
    next = std::ranges::transform(sums, next, level_of).out;
  }
}

}  // namespace

at::Tensor PixelScale::apply(const at::Tensor& pictures) const {
  const auto channels = [&](const std::array<double, 3>& values) {
    return to_device(at::tensor(at::ArrayRef<double>(values)).to(at::kFloat), pictures.device());
  };
  return to_unit_range(pictures).sub_(channels(mean)).div_(channels(deviation));
}

at::Tensor stretch_to_square(const at::Tensor& pictures, std::int64_t size) {
  at::Tensor bytes = as_levels(pictures);
  if (bytes.size(1) == size && bytes.size(2) == size) return bytes;
  bytes = bytes.contiguous();
  const std::vector<CubicTaps> columns = cubic_taps(bytes.size(2), size);
  const std::vector<CubicTaps> rows = cubic_taps(bytes.size(1), size);
  at::Tensor squares = at::empty({bytes.size(0), size, size, 3}, at::kByte);
  at::parallel_for(0, bytes.size(0), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) stretch(bytes[i], columns, rows, squares[i]);
  });
  return squares;
}

at::Tensor crop_centres(const at::Tensor& pictures) {
  const at::Tensor whole = as_levels(pictures).contiguous();
  at::Tensor crops = at::empty(whole.sizes(), at::kByte);
  at::parallel_for(0, whole.size(0), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      CroppedPicture(whole[i], kOpenVlaCropArea, 0.5F).store(crops[i]);
    }
  });
  return crops;
}

}  // namespace sinew::openvla
