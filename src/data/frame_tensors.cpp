#include "data/frame_tensors.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/error.h"

namespace sinew {
namespace {

template <class Real>
std::int64_t count_leading_finite(const at::Tensor& values) {
  const std::span all(values.const_data_ptr<Real>(), values.numel());
  return std::ranges::find_if(all, [](Real value) { return !std::isfinite(value); }) - all.begin();
}

}  // namespace

std::optional<at::ScalarType> tensor_type(std::string_view dtype) {
  static constexpr auto kTypes = std::to_array<std::pair<std::string_view, at::ScalarType>>({
      {"float32", at::kFloat},
      {"image", at::kByte},
      {"video", at::kByte},
      {"int64", at::kLong},
      {"float64", at::kDouble},
      {"bool", at::kBool},
      {"int32", at::kInt},
      {"int16", at::kShort},
      {"int8", at::kChar},
      {"uint8", at::kByte},
  });
  for (const auto& [name, type] : kTypes) {
    if (name == dtype) return type;
  }
  return std::nullopt;
}

std::vector<std::int64_t> frames_shape(const Feature& feature, std::int64_t count) {
  std::vector<std::int64_t> shape{count};
  const bool scalar =
      feature.shape.size() == 1 && feature.shape[0] == 1 && feature.type() == FeatureType::kOther;
  if (!scalar) shape.insert(shape.end(), feature.shape.begin(), feature.shape.end());
  return shape;
}

at::Tensor empty_frames(const Feature& feature, std::int64_t count) {
  const auto type = tensor_type(feature.dtype);
  if (!type) fail("'{}' has the dtype {}, which no tensor holds.", feature.name, feature.dtype);
  return at::empty(frames_shape(feature, count), *type);
}

std::optional<std::int64_t> first_row_not_finite(const at::Tensor& values) {
  if (!values.is_floating_point()) return std::nullopt;
  const std::int64_t finite = values.scalar_type() == at::kDouble
                                  ? count_leading_finite<double>(values.contiguous())
                                  : count_leading_finite<float>(values.to(at::kFloat).contiguous());
  if (finite == values.numel()) return std::nullopt;
  return finite / (values.numel() / values.size(0));
}

}  // namespace sinew
