#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/speedups.h"
#include "kernels/simd/loops.h"

/// What the fast paths share. Not for use outside this folder.
namespace sinew::kernels {

using Tensors = std::vector<at::Tensor>;

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t unit) {
  return (value + unit - 1) / unit;
}
constexpr std::int64_t round_up(std::int64_t value, std::int64_t unit) {
  return divide_up(value, unit) * unit;
}

/// Whether the vector loops exist and can take `tensor`: float32, on the CPU, not empty.
bool suits_loops(const at::Tensor& tensor);

/// Whether `speedup` is on and every defined one of `tensors` suits the loops.
bool takes_fast_path(Speedup speedup, at::TensorList tensors);

/// `tensor`, copied unless it is contiguous after its first axis. Undefined stays undefined.
at::Tensor with_dense_rows(const at::Tensor& tensor);

/// Of a tensor with dense rows. Null for an undefined one.
simd::Input input_rows(const at::Tensor& tensor);
simd::Output output_rows(const at::Tensor& tensor);

/// Uninitialised float32. A large one asks for huge pages, which are far cheaper to fault in.
at::Tensor allocate(at::IntArrayRef sizes);
at::Tensor allocate_zeros(at::IntArrayRef sizes);

/// Uninitialised memory for a packed weight, on a cache line's boundary. Weights share huge pages.
std::shared_ptr<std::byte> allocate_for_weight(std::int64_t bytes);

/// At least `count` floats on a cache line's boundary, this thread's until it asks again.
float* thread_scratch(std::int64_t count);

/// A row stride of at least `columns` that is an odd number of cache lines, so that the rows spread
/// over all sets of the cache.
std::int64_t spread_stride(std::int64_t columns);

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t size() const { return end - begin; }
};

/// One of `parts` nearly equal shares of [0, count), cut at multiples of `unit`.
Range share_of(std::int64_t count, std::int64_t part, std::int64_t parts, std::int64_t unit = 1);

/// How many threads are worth waking for work of about this many cycles.
std::int64_t threads_for(std::int64_t cycles);

/// Runs `work(part)` for every part, in parallel. A `Rehearsal` leaves it out, and with it all the
/// arithmetic of the fast paths.
void for_each_part(std::int64_t parts, c10::function_ref<void(std::int64_t)> work);

/// Runs `work(i)` for every i below `count`, each on whichever of `threads` is free first. Cores
/// differ in speed, on a hybrid CPU or a shared host, and with equal shares all wait for the
/// slowest.
void for_each_in_turn(std::int64_t count, std::int64_t threads,
                      c10::function_ref<void(std::int64_t)> work);

/// Shares the rows of `extent` among threads, at about a cycle a value.
void for_each_share(simd::Extent extent, c10::function_ref<void(Range)> work);

/// The sum over the first axis of a contiguous tensor, in a fixed order.
at::Tensor sum_of_parts(const at::Tensor& parts);

/// From the gradient of the result, with dense rows, and the inputs, to one gradient per input.
using Backward = std::function<Tensors(const at::Tensor& grad, const Tensors& inputs)>;

/// Makes `result`, which was computed from `inputs` behind autograd's back, differentiable. Inputs
/// may be undefined. `backward` must not hold a tensor that requires a gradient.
at::Tensor with_gradient(at::Tensor result, at::TensorList inputs, Backward backward);

/// As `with_gradient` of the float32 matrix that `compute` gives, but the inputs are saved before
/// it is called. A block's recomputation ends with its last saved tensor, so short of its last
/// product.
at::Tensor with_gradient_first(simd::Extent extent, c10::function_ref<at::Tensor()> compute,
                               at::TensorList inputs, Backward backward);

}  // namespace sinew::kernels
