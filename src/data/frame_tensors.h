#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "batch/features.h"

namespace sinew {

/// The tensor type for a feature's dtype, or none for text and the like.
std::optional<at::ScalarType> tensor_type(std::string_view dtype);

/// The sizes of a tensor that holds `count` frames of a feature. See `Dataset`.
std::vector<std::int64_t> frames_shape(const Feature& feature, std::int64_t count);

/// An uninitialised tensor for `count` frames of a numeric or camera feature.
at::Tensor empty_frames(const Feature& feature, std::int64_t count);

/// The first row of `values` [rows, ...] that holds NaN or infinity.
std::optional<std::int64_t> first_row_not_finite(const at::Tensor& values);

}  // namespace sinew
