#pragma once

#include <cstdint>

#include "device/probes.h"

namespace sinew::kernels {

/// The fused kernels that attention on a card chooses among.
enum class AttentionKernel : std::uint8_t {
  /// LibTorch's `scaled_dot_product_attention`, with a mask.
  kLibTorch,
  /// Flash attention on packed sequences, in 16 bits.
  kFlash,
  /// Ascend's `npu_fusion_attention`.
  kAscend,
};

/// Compares the kernel with plain attention on the CPU.
ProbeResult probe_attention(AttentionKernel kernel, c10::Device device, at::ScalarType type,
                            Pass pass);

/// Whether that probe passes for the device and type of `queries`, and backward too while gradients
/// are recorded. The answer is remembered.
bool attends_rightly(AttentionKernel kernel, const at::Tensor& queries);

}  // namespace sinew::kernels
