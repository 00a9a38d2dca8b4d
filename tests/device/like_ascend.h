#pragma once

#include <torch/library.h>

#include <cstdint>

#include "kernels/cuda/launch.h"

namespace sinew::test {

/// While it lives, the simulated card is what libtorch_npu's source says of an Ascend card: it has
/// none of Sinew's kernels, a fused AdamW that neither unscales nor skips, and two operators of its
/// own. Those are stand-ins under the vendor's schemas, which enforce its documented limits.
class LikeAscend {
 public:
  enum class Fault : std::uint8_t { kNone, kRaises, kWrongNumbers, kWrongGradients };

  explicit LikeAscend(Fault fault = Fault::kNone);
  ~LikeAscend();
  LikeAscend(const LikeAscend&) = delete;
  LikeAscend& operator=(const LikeAscend&) = delete;

  /// Of either operator, probes included.
  static std::int64_t calls();

 private:
  kernels::cuda::Launcher launcher_;
  torch::Library own_;
  torch::Library aten_;
};

}  // namespace sinew::test
