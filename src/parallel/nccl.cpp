#define USE_C10D_NCCL

#include "parallel/nccl.h"

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "device/cuda.h"

namespace sinew {

Driver::Group connect_nccl(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                           c10::Device device) {
  const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
  // The coordinator decides when a wait is too long, since it can name the rank at fault.
  options->timeout = std::chrono::days(20);
  c10::intrusive_ptr<c10d::Backend> group =
      c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, size, options);
  group->setBoundDeviceId(device);
  group->eagerConnectSingleDevice(device);
  return {.backend = {group.get(), [group](c10d::Backend* /*held*/) mutable { group.reset(); }},
          .library = built_in_driver()->name() == "cuda" ? "NCCL" : "RCCL"};
}

}  // namespace sinew
