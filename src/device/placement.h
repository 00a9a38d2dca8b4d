#pragma once

#include <c10/core/Device.h>

#include <cstdint>

namespace sinew {

/// The arithmetic of a model's large products. Everything else stays in float32.
enum class Precision : std::uint8_t { kFp32, kBf16, kFp16, kInt8 };

/// Where a model lives, and how it computes.
struct Placement {
  c10::Device device = c10::kCPU;
  Precision precision = Precision::kFp32;
};

}  // namespace sinew
