#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sinew {

/// The arithmetic of a model's large products. Everything else stays in float32.
/// `kInt8Weights` quantises only the weights, and multiplies in float32.
enum class Precision : std::uint8_t { kFp32, kBf16, kFp16, kInt8, kInt8Weights };

/// As `--precision` spells them, in the order of `Precision`.
inline constexpr std::array<std::string_view, 5> kPrecisionNames{"fp32", "bf16", "fp16", "int8",
                                                                 "int8_weights"};

constexpr std::string_view name_of(Precision precision) {
  return kPrecisionNames.at(static_cast<std::size_t>(precision));
}

/// Such a precision is for inference on the CPU.
constexpr bool is_quantized(Precision precision) {
  return precision == Precision::kInt8 || precision == Precision::kInt8Weights;
}

/// What a product's operands are rounded to. int8 is quantised from float32.
constexpr c10::ScalarType operand_type(Precision precision) {
  if (precision == Precision::kBf16) return c10::kBFloat16;
  return precision == Precision::kFp16 ? c10::kHalf : c10::kFloat;
}

/// Where a model lives, and how it computes.
struct Placement {
  c10::Device device = c10::kCPU;
  Precision precision = Precision::kFp32;
};

}  // namespace sinew
