#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "batch/batch.h"

// A batch whose samples come from several datasets. Its features already have the policy's names.
// States and actions are padded with zeros to the widest robot's. A camera that all the datasets
// have in one size is a tensor as ever. The pictures of the other cameras lie one after another in
// each sample's row of `kPackedPictures`, so that no room is spent on what a sample lacks.
namespace sinew {

/// int64 [B]: each sample's `robot_id`. Every such batch has it.
inline constexpr const char* kRobotId = "mixture.robot";
/// uint8 [B, bytes].
inline constexpr const char* kPackedPictures = "mixture.pictures";

std::int64_t robot_id(std::string_view robot);

/// The name of int64 [B, 3]: where a packed camera's picture begins in each row, its height and its
/// width. They are 0 for a sample that lacks the camera.
std::string picture_places(std::string_view camera);

/// One sample's picture or history of pictures, packed or not, sharing the batch's memory.
/// Undefined if that sample lacks the camera.
at::Tensor pictures_of(const Batch& batch, std::string_view camera, std::int64_t row);

}  // namespace sinew
