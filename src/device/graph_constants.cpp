#include "device/graph_constants.h"

#include <ATen/ATen.h>

#include <cstring>

namespace sinew {
namespace {

thread_local GraphConstants* current_constants = nullptr;

/// Of contiguous tensors. Unlike `at::equal`, it takes NaN for itself.
bool has_same_bits(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.sizes() == b.sizes() &&
         (a.numel() == 0 || std::memcmp(a.const_data_ptr(), b.const_data_ptr(), a.nbytes()) == 0);
}

}  // namespace

GraphConstants::Use::Use(GraphConstants& constants) {
  TORCH_CHECK(current_constants == nullptr, "a graph cannot be recorded inside another");
  current_constants = &constants;
}

GraphConstants::Use::~Use() { current_constants = nullptr; }

GraphConstants* GraphConstants::current() { return current_constants; }

at::Tensor GraphConstants::find_or_copy(const at::Tensor& tensor, c10::Device device) {
  const at::Tensor dense = tensor.contiguous();
  for (const auto& [on_host, on_device] : constants_) {
    if (!has_same_bits(on_host, dense)) continue;
    TORCH_CHECK(on_device.is_inference() || on_device._version() == 0,
                "a graph's constant was changed in place");
    return on_device;
  }
  TORCH_CHECK(!is_closed_, "a graph depends on host values that are not among its inputs");
  // The copy counts as a change, which `variable_data` forgets.
  return constants_.emplace_back(Constant{dense.clone(), dense.to(device).variable_data()})
      .on_device;
}

}  // namespace sinew
