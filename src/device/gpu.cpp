#include "device/gpu.h"

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "device/card.h"
#include "device/cuda.h"

namespace sinew {
namespace {

c10::DeviceIndex own_card = 0;

std::optional<c10::DeviceIndex> card_index(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cuda") return own_card;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  const std::string digits(name.substr(kPrefix.size()));
  c10::DeviceIndex index = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), index);
  if (error != std::errc() || end != digits.data() + digits.size() || index < 0)
    return std::nullopt;
  return index;
}

c10::Device open_cuda(c10::DeviceIndex index) {
  const c10::Device device(c10::kCUDA, index);
  return card_of(device) != nullptr ? device : add_card(cuda::open_card(index)).device();
}

c10::Device open_best_device() {
  if (!cuda::host_has_card()) return c10::kCPU;
  try {
    return open_cuda(own_card);
  } catch (const Error& error) {
    log::warn("--policy.device=auto chose the CPU. {}", error.what());
    return c10::kCPU;
  }
}

}  // namespace

bool cuda::host_has_card() {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    if (std::string_view(visible).empty() || std::string_view(visible) == "-1") return false;
  }
  // The second is how a card appears under the Windows Subsystem for Linux.
  std::error_code ignored;
  return std::filesystem::exists("/dev/nvidiactl", ignored) ||
         std::filesystem::exists("/usr/lib/wsl/lib/libcuda.so.1", ignored);
}

std::string choose_card_for_rank(std::string_view name, int local_rank) {
  if (name != "auto" && !card_index(name)) return {};
  const std::vector<std::string> addresses = cuda::card_addresses();
  if (addresses.empty()) return {};
  // A scheduler may show each rank only its own card.
  own_card = static_cast<c10::DeviceIndex>(local_rank % std::ssize(addresses));
  const c10::DeviceIndex index = card_index(name).value_or(own_card);
  return index < std::ssize(addresses) ? addresses[index] : "";
}

c10::Device open_device(std::string_view name) {
  if (name == "cpu") return c10::kCPU;
  if (const Card* known = card_named(name)) return known->device();
  if (name == "auto") {
    static const c10::Device best = open_best_device();
    return best;
  }
  if (const auto index = card_index(name)) return open_cuda(*index);
  fail("The device \"{}\" is not available. Use --policy.device=cpu, cuda, cuda:N or auto.", name);
}

}  // namespace sinew
