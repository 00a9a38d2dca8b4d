#include "kernels/work.h"

#include <ATen/core/grad_mode.h>

#include <atomic>

namespace sinew::kernels {
namespace {

std::atomic<std::int64_t> flops_so_far = 0;
thread_local bool is_repeating = false;

}  // namespace

std::int64_t requested_flops() { return flops_so_far.load(std::memory_order_relaxed); }

void count_product(std::int64_t multiplications, const at::Tensor& left, const at::Tensor& right) {
  if (is_repeating) return;
  const auto gradients = [](const at::Tensor& operand) {
    return at::GradMode::is_enabled() && operand.requires_grad() ? 1 : 0;
  };
  flops_so_far.fetch_add(2 * multiplications * (1 + gradients(left) + gradients(right)),
                         std::memory_order_relaxed);
}

RepeatedWork::RepeatedWork() { is_repeating = true; }

RepeatedWork::~RepeatedWork() { is_repeating = false; }

}  // namespace sinew::kernels
