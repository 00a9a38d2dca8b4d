#include "device/determinism.h"

#include <ATen/Context.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <string_view>

#include "base/log.h"

namespace sinew {
namespace {

/// Sets the variable to the first of `allowed`, unless it has one of them.
void pin_variable(const char* name, std::initializer_list<const char*> allowed) {
  if (const char* given = std::getenv(name); given != nullptr && *given != '\0') {
    if (std::ranges::find(allowed, std::string_view(given)) != allowed.end()) return;
    log::warn("--deterministic replaces {}={} by {}.", name, given, *allowed.begin());
  }
  setenv(name, *allowed.begin(), /*overwrite=*/1);
}

}  // namespace

void set_deterministic(bool is_on) {
  at::Context& context = at::globalContext();
  // Only when it is strict do the backward passes of flash and memory-efficient attention keep
  // their order, and is cuDNN's attention passed over.
  context.setDeterministicAlgorithms(is_on, /*warn_only=*/false);
  context.setDeterministicCuDNN(is_on);
  if (!is_on) return;
  // LibTorch would fill every new tensor with NaN. That changes no result, costs a pass over each,
  // and touches memory that was only reserved.
  context.setDeterministicFillUninitializedMemory(false);
  context.setBenchmarkCuDNN(false);
  context.setAllowTF32CuBLAS(false);
  context.setAllowTF32CuDNN(false);
  pin_variable("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", {"0"});
  pin_variable("NVIDIA_TF32_OVERRIDE", {"0"});
  pin_variable("CUBLAS_WORKSPACE_CONFIG", {":4096:8", ":16:8"});
  // A ring adds in the order of the topology. Trees and reductions inside a switch need not.
  pin_variable("NCCL_ALGO", {"Ring", "ring", "RING"});
}

}  // namespace sinew
