#include "kernels/fast_path.h"

#include <ATen/EmptyTensor.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

#include "device/huge_pages.h"
#include "device/ranges.h"
#include "device/rehearsal.h"

namespace sinew::kernels {
namespace {

constexpr std::int64_t kFloatsPerLine = 16;

struct BackwardHolder : torch::CustomClassHolder {
  explicit BackwardHolder(Backward function) : backward(std::move(function)) {}
  Backward backward;
  /// Null unless the forward pass was profiled.
  const char* name = OperatorRange::current();
};

/// The one autograd function behind every fast path.
struct Fused : torch::autograd::Function<Fused> {
  struct Call {
    at::Tensor result;
    Tensors inputs;
    Backward backward;
  };

  static at::Tensor forward(torch::autograd::AutogradContext* context,
                            at::TensorList /*defined_inputs*/, Call* call) {
    context->save_for_backward(std::move(call->inputs));
    context->saved_data["backward"] =
        at::IValue::make_capsule(c10::make_intrusive<BackwardHolder>(std::move(call->backward)));
    return std::move(call->result);
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& grads) {
    TORCH_CHECK(!at::GradMode::is_enabled(), "second derivatives need --opt.all=false");
    const Tensors inputs = context->get_saved_variables();
    const auto holder = context->saved_data["backward"].toCapsule();
    const auto& pass = static_cast<const BackwardHolder&>(*holder);
    const OperatorRange range = OperatorRange::backward_of(pass.name, inputs);
    Tensors gradients = pass.backward(with_dense_rows(grads[0]), inputs);
    Tensors of_arguments;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].defined()) of_arguments.push_back(std::move(gradients[i]));
    }
    of_arguments.emplace_back();
    return of_arguments;
  }
};

std::shared_ptr<std::byte> allocate_aligned(std::size_t bytes, std::size_t alignment) {
  const std::align_val_t boundary{alignment};
  auto* memory = static_cast<std::byte*>(::operator new(bytes, boundary));
  ask_for_huge_pages(memory, bytes);
  return {memory, [boundary](std::byte* block) { ::operator delete(block, boundary); }};
}

}  // namespace

bool suits_loops(const at::Tensor& tensor) {
  return simd::loops() != nullptr && tensor.is_cpu() && tensor.scalar_type() == at::kFloat &&
         tensor.layout() == at::kStrided && tensor.numel() > 0 && !is_rehearsing_for_card();
}

bool takes_fast_path(Speedup speedup, at::TensorList tensors) {
  if (!enabled(speedup)) return false;
  const bool suits = std::ranges::all_of(
      tensors, [](const at::Tensor& tensor) { return !tensor.defined() || suits_loops(tensor); });
  return applies(speedup, suits,
                 simd::loops() == nullptr
                     ? "this build has no vector loops (SINEW_WITH_HIGHWAY=OFF)"
                     : "the vector loops take only float32 tensors on the CPU");
}

at::Tensor with_dense_rows(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  if (tensor.dim() == 1) return tensor.contiguous();
  std::int64_t dense = 1;
  for (std::int64_t axis = tensor.dim() - 1; axis > 0; --axis) {
    if (tensor.size(axis) > 1 && tensor.stride(axis) != dense) return tensor.contiguous();
    dense *= tensor.size(axis);
  }
  return tensor;
}

simd::Input input_rows(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.const_data_ptr<float>(), tensor.dim() == 1 ? 0 : tensor.stride(0)};
}

simd::Output output_rows(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.mutable_data_ptr<float>(), tensor.dim() == 1 ? 0 : tensor.stride(0)};
}

at::Tensor allocate(at::IntArrayRef sizes) {
  at::Tensor tensor = at::detail::empty_cpu(sizes, at::kFloat);
  ask_for_huge_pages(tensor.mutable_data_ptr(), tensor.nbytes());
  return tensor;
}

at::Tensor allocate_zeros(at::IntArrayRef sizes) {
  at::Tensor tensor = allocate(sizes);
  if (!is_rehearsing()) std::fill_n(tensor.mutable_data_ptr<float>(), tensor.numel(), 0.0F);
  return tensor;
}

std::shared_ptr<std::byte> allocate_for_weight(std::int64_t bytes) {
  constexpr std::size_t kLine = kFloatsPerLine * sizeof(float);
  constexpr std::size_t kShelfBytes = 32 * kHugePage;
  const auto size = static_cast<std::size_t>(round_up(bytes, kLine));
  if (size < kHugePage / 16) return allocate_aligned(size, kLine);
  if (size > kShelfBytes / 2) return allocate_aligned(size, kHugePage);

  // Weights are put side by side on a shelf, which is freed with the last of them.
  static std::mutex mutex;
  static std::weak_ptr<std::byte> open_shelf;
  static std::size_t used = 0;
  static std::size_t touched = 0;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<std::byte> shelf = open_shelf.lock();
  if (shelf == nullptr || used + size > kShelfBytes) {
    open_shelf = shelf = allocate_aligned(kShelfBytes, kHugePage);
    used = touched = 0;
  }
  // The system zeroes a huge page on its first use. Threads that pack one weight would all wait for
  // the same page, so each first touches some of its own.
  if (used + size > touched) {
    const std::size_t pages =
        std::min((size / kHugePage) + 1 + (4 * static_cast<std::size_t>(at::get_num_threads())),
                 (kShelfBytes - touched) / kHugePage);
    std::byte* first = shelf.get() + touched;
    for_each_part(static_cast<std::int64_t>(pages),
                  [first](std::int64_t page) { first[page * kHugePage] = {}; });
    touched += pages * kHugePage;
  }
  return {shelf, shelf.get() + std::exchange(used, used + size)};
}

float* thread_scratch(std::int64_t count) {
  thread_local std::vector<float> memory;
  const auto needed = static_cast<std::size_t>(count + kFloatsPerLine);
  if (memory.size() < needed) memory.resize(needed);
  void* start = memory.data();
  std::size_t bytes = memory.size() * sizeof(float);
  return static_cast<float*>(std::align(kFloatsPerLine * sizeof(float), 1, start, bytes));
}

std::int64_t spread_stride(std::int64_t columns) {
  const std::int64_t lines = divide_up(columns, kFloatsPerLine);
  return (lines % 2 == 0 ? lines + 1 : lines) * kFloatsPerLine;
}

Range share_of(std::int64_t count, std::int64_t part, std::int64_t parts, std::int64_t unit) {
  const std::int64_t units = divide_up(count, unit);
  return {std::min(count, units * part / parts * unit),
          std::min(count, units * (part + 1) / parts * unit)};
}

std::int64_t threads_for(std::int64_t cycles) {
  constexpr std::int64_t kCyclesWorthAThread = 8192;
  if (at::in_parallel_region()) return 1;
  return std::clamp<std::int64_t>(cycles / kCyclesWorthAThread, 1, at::get_num_threads());
}

void for_each_part(std::int64_t parts, c10::function_ref<void(std::int64_t)> work) {
  if (is_rehearsing()) return;
  at::parallel_for(0, parts, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t part = begin; part < end; ++part) work(part);
  });
}

void for_each_in_turn(std::int64_t count, std::int64_t threads,
                      c10::function_ref<void(std::int64_t)> work) {
  std::atomic<std::int64_t> next = threads;
  for_each_part(std::min(threads, count), [&](std::int64_t first) {
    for (std::int64_t i = first; i < count; i = next++) work(i);
  });
}

void for_each_share(simd::Extent extent, c10::function_ref<void(Range)> work) {
  const std::int64_t parts = std::min(extent.rows, threads_for(extent.rows * extent.columns));
  for_each_part(parts, [&](std::int64_t part) { work(share_of(extent.rows, part, parts)); });
}

at::Tensor sum_of_parts(const at::Tensor& parts) {
  at::Tensor sum = allocate_zeros(parts.sizes().slice(1));
  if (is_rehearsing()) return sum;
  simd::loops()->add({parts.size(0), sum.numel()}, {parts.const_data_ptr<float>(), sum.numel()},
                     {sum.mutable_data_ptr<float>(), 0});
  return sum;
}

at::Tensor with_gradient(at::Tensor result, at::TensorList inputs, Backward backward) {
  if (!at::GradMode::is_enabled() || std::ranges::none_of(inputs, &at::Tensor::requires_grad)) {
    return result;
  }
  Tensors defined = inputs.vec();
  std::erase_if(defined, [](const at::Tensor& input) { return !input.defined(); });
  Fused::Call call{std::move(result), inputs.vec(), std::move(backward)};
  return Fused::apply(at::TensorList(defined), &call);
}

at::Tensor with_gradient_first(simd::Extent extent, c10::function_ref<at::Tensor()> compute,
                               at::TensorList inputs, Backward backward) {
  if (!at::GradMode::is_enabled() || std::ranges::none_of(inputs, &at::Tensor::requires_grad)) {
    return compute();
  }
  at::Tensor result = with_gradient(
      at::detail::empty_strided_cpu({extent.rows, extent.columns}, {0, 0}, at::kFloat), inputs,
      std::move(backward));
  result.set_data(compute());
  return result;
}

}  // namespace sinew::kernels
