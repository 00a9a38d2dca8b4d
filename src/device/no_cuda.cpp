#include "base/error.h"
#include "device/cuda.h"

namespace sinew {

std::unique_ptr<Card> cuda::open_card(c10::DeviceIndex /*index*/) {
  if (host_has_card()) {
    fail(
        "This host has an NVIDIA card, but Sinew was built without CUDA (SINEW_WITH_CUDA=OFF). "
        "Run `./run build` on this host, or use --policy.device=cpu.");
  }
  fail(
      "No NVIDIA card was found, and Sinew was built without CUDA (SINEW_WITH_CUDA=OFF). Use "
      "--policy.device=cpu, or run `./run build` on a host where `nvidia-smi` lists a card.");
}

bool cuda::restart_peak(c10::DeviceIndex /*index*/) { return false; }

std::vector<std::string> cuda::card_addresses() { return {}; }

}  // namespace sinew
