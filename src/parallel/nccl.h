#pragma once

#include <c10/core/Device.h>

#include "device/driver.h"

namespace sinew {

/// Joins the ranks' "cuda" devices: through NCCL, or in a ROCm build through RCCL, which LibTorch
/// drives by the same class. CMake chooses between nccl.cpp and no_nccl.cpp.
Driver::Group connect_nccl(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                           c10::Device device);

}  // namespace sinew
