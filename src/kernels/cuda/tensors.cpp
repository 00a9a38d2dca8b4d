#include "kernels/cuda/tensors.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "kernels/fast_path.h"

namespace sinew::kernels::cuda {
namespace {

/// The kernels count rows and packs in 32 bits.
constexpr std::int64_t kMostValues = std::int64_t{1} << 33U;

std::array<Launcher, c10::COMPILE_TIME_MAX_DEVICE_TYPES> added_launchers{};

}  // namespace

void set_launcher(c10::DeviceType type, Launcher launcher) {
  added_launchers.at(static_cast<std::size_t>(type)) = launcher;
}

Launcher launcher_of(c10::Device device) {
  return device.is_cuda() ? native_launcher()
                          : added_launchers.at(static_cast<std::size_t>(device.type()));
}

void launch(const Kernel& kernel, c10::Device device) { launcher_of(device)(kernel, device); }

bool suits_kernels(at::TensorList tensors) {
  const c10::Device device = tensors.front().device();
  return launcher_of(device) != nullptr &&
         std::ranges::all_of(tensors, [&](const at::Tensor& tensor) {
           if (!tensor.defined()) return true;
           const at::ScalarType type = tensor.scalar_type();
           return tensor.device() == device &&
                  (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf) &&
                  tensor.size(-1) % kPackSize == 0 && tensor.numel() > 0 &&
                  tensor.numel() < kMostValues;
         });
}

at::Tensor with_aligned_rows(const at::Tensor& tensor) {
  at::Tensor dense = with_dense_rows(tensor);
  if (!dense.defined()) return dense;
  const auto address = reinterpret_cast<std::uintptr_t>(dense.const_data_ptr());
  const bool is_aligned =
      address % kPackAlignment == 0 && (dense.dim() == 1 || dense.stride(0) % kPackSize == 0);
  return is_aligned ? dense : dense.clone(at::MemoryFormat::Contiguous);
}

Rows rows_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  const at::ScalarType type = tensor.scalar_type();
  return {.data = tensor.data_ptr(),
          .stride = tensor.dim() == 1 ? 0 : tensor.stride(0) / kPackSize,
          .element = type == at::kBFloat16 ? Element::kBf16
                     : type == at::kHalf   ? Element::kFp16
                                           : Element::kFloat};
}

}  // namespace sinew::kernels::cuda
