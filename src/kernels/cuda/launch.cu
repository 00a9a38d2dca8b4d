// All the device code that the host cannot execute as well: how threads share items and rows.

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>

#include "kernels/cuda/launch.h"

namespace sinew::kernels::cuda {
namespace {

constexpr int kWarpSize = 32;
constexpr int kItemThreads = 128;
constexpr int kMostRowThreads = 256;

/// A block of whole warps at work on one row. All its threads must make the same calls.
struct ThreadBlock {
  int packs;

  template <class Visit>
  __device__ void each(const Visit& visit) const {
    for (int pack = threadIdx.x; pack < packs; pack += blockDim.x) visit(pack);
  }

  template <class Value>
  __device__ float sum(const Value& value) const {
    return reduce(value, 0, [](float a, float b) { return a + b; });
  }

  template <class Value>
  __device__ float max(const Value& value) const {
    return reduce(value, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  }

  /// Every thread gets the same bits.
  template <class Value, class Combine>
  __device__ float reduce(const Value& value, float neutral, const Combine& combine) const {
    __shared__ float of_warps[kMostRowThreads / kWarpSize];
    float partial = neutral;
    each([&](int pack) { partial = combine(partial, value(pack)); });
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      partial = combine(partial, __shfl_xor_sync(0xffffffffU, partial, distance));
    }
    // Slower warps may still be reading the results of an earlier reduction.
    __syncthreads();
    if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = partial;
    __syncthreads();
    float total = neutral;
    for (unsigned warp = 0; warp < blockDim.x / kWarpSize; ++warp) {
      total = combine(total, of_warps[warp]);
    }
    return total;
  }
};

template <class Body>
__global__ void __launch_bounds__(kItemThreads) run_items(const __grid_constant__ Body body) {
  const int item = (blockIdx.x * kItemThreads) + threadIdx.x;
  if (item < body.items()) body(item);
}

template <class Body>
__global__ void __launch_bounds__(kMostRowThreads) run_rows(const __grid_constant__ Body body) {
  body(blockIdx.x, ThreadBlock{body.packs});
}

template <class Body>
void launch_body(const Body& body, cudaStream_t stream) {
  if constexpr (ItemKernel<Body>) {
    const int blocks = (body.items() + kItemThreads - 1) / kItemThreads;
    run_items<<<blocks, kItemThreads, 0, stream>>>(body);
  } else {
    const int warps = (body.packs + kWarpSize - 1) / kWarpSize;
    run_rows<<<body.rows, std::min(warps * kWarpSize, kMostRowThreads), 0, stream>>>(body);
  }
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

void launch_on_stream(const Kernel& kernel, c10::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  std::visit([&](const auto& body) { launch_body(body, stream); }, kernel);
}

}  // namespace

Launcher native_launcher() { return launch_on_stream; }

}  // namespace sinew::kernels::cuda
