#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace sinew::kernels {

/// The floating-point operations of all products that `linear`, `PackedMatrix` and `attention` have
/// been asked for in this process, on either path. A product that records a gradient counts those
/// of its backward pass at once.
std::int64_t requested_flops();

/// Counts a product, and one more for each of its two operands that will get a gradient.
void count_product(std::int64_t multiplications, const at::Tensor& left, const at::Tensor& right);

/// While it lives, this thread's products are not counted: they repeat some that were.
class RepeatedWork {
 public:
  RepeatedWork();
  ~RepeatedWork();
  RepeatedWork(const RepeatedWork&) = delete;
  RepeatedWork& operator=(const RepeatedWork&) = delete;
};

}  // namespace sinew::kernels
