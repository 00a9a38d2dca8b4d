#pragma once

#include <c10/core/Device.h>

#include <variant>

#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/norm_kernels.h"
#include "kernels/cuda/pointwise_kernels.h"
#include "kernels/cuda/sampling_kernels.h"

namespace sinew::kernels::cuda {

using Kernel =
    std::variant<ResidualKernel, NormKernel, NormBackwardKernel, ColumnSumsKernel, ActivationKernel,
                 ActivationBackwardKernel, RopeKernel, JoinKeysKernel, SoftmaxKernel, BetaKernel>;

template <class Body>
concept ItemKernel = requires(const Body& body) { body.items(); };

/// Queues a kernel behind the device's other work.
using Launcher = void (*)(const Kernel& kernel, c10::Device device);

/// That of NVIDIA's cards, from launch.cu; or null, from no_launch.cpp.
Launcher native_launcher();

/// Has `launcher` run the kernels of another type of device, such as the tests' simulated card.
void set_launcher(c10::DeviceType type, Launcher launcher);

/// Null where these kernels cannot run.
Launcher launcher_of(c10::Device device);

}  // namespace sinew::kernels::cuda
