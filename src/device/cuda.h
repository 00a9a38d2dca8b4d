#pragma once

#include "device/driver.h"

namespace sinew {

/// The driver of the device that LibTorch calls "cuda". Its name is "cuda" for NVIDIA's cards and
/// "hcu" for those of AMD and Hygon; a build for neither has none. CMake chooses among cuda.cpp,
/// rocm.cpp and no_cuda.cpp.
Driver* built_in_driver();

}  // namespace sinew
