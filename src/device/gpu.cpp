#include "device/gpu.h"

#include <charconv>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "device/drivers.h"

namespace sinew {
namespace {

int own_local_rank = 0;

/// "npu:1" in its parts.
struct CardName {
  std::string_view kind;
  std::optional<c10::DeviceIndex> index;
};

/// The kind is empty if the index is malformed.
CardName parse_card_name(std::string_view name) {
  const std::size_t colon = name.find(':');
  if (colon == std::string_view::npos) return {.kind = name};
  const std::string digits(name.substr(colon + 1));
  c10::DeviceIndex index = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), index);
  if (error != std::errc() || end != digits.data() + digits.size() || index < 0) return {};
  return {.kind = name.substr(0, colon), .index = index};
}

struct FoundCard {
  Driver* driver;
  c10::DeviceIndex index;
  std::string address;
};

FoundCard find_card(std::string_view name) {
  const auto [kind, named_index] = parse_card_name(name);
  Driver* driver = driver_named(kind);
  if (driver == nullptr) {
    fail(
        "The device \"{}\" is not available. Use --policy.device=cpu, cuda, npu, hcu or auto; an "
        "index, as in cuda:1, chooses among cards.",
        name);
  }
  static std::map<const Driver*, Inventory> inventories;
  if (!inventories.contains(driver)) inventories[driver] = driver->inventory();
  const Inventory& inventory = inventories[driver];
  const std::int64_t count = std::ssize(inventory.cards);
  if (count == 0) fail("{}", inventory.obstacle);
  // A scheduler may show each rank only its own card.
  const auto index = named_index.value_or(static_cast<c10::DeviceIndex>(own_local_rank % count));
  if (index >= count) {
    fail("There is no card {0}:{1}: the last one here is {0}:{2}. Choose one that exists.", kind,
         static_cast<int>(index), count - 1);
  }
  return {.driver = driver, .index = index, .address = inventory.cards[index].address};
}

c10::Device open_card(std::string_view name) {
  static std::map<std::pair<const Driver*, c10::DeviceIndex>, c10::Device> opened;
  try {
    const FoundCard card = find_card(name);
    const std::pair key(card.driver, card.index);
    if (!opened.contains(key))
      opened.emplace(key, add_card(card.driver->open(card.index)).device());
    return opened.at(key);
  } catch (const c10::Error& error) {
    fail("The device {} does not start: {}\nRun `sinew doctor`, or use --policy.device=cpu.", name,
         error.msg());
  }
}

c10::Device open_best_device() {
  const std::vector<std::string> kinds = drivers_on_host();
  if (kinds.empty()) return c10::kCPU;
  try {
    return open_card(kinds.front());
  } catch (const Error& error) {
    log::warn("--policy.device=auto chose the CPU. {}", error.what());
    return c10::kCPU;
  }
}

}  // namespace

std::string choose_card_for_rank(std::string_view name, int local_rank) {
  own_local_rank = local_rank;
  if (name == "cpu") return {};
  try {
    if (name != "auto") return find_card(name).address;
    const std::vector<std::string> kinds = drivers_on_host();
    return kinds.empty() ? "" : find_card(kinds.front()).address;
  } catch (const std::exception&) {
    // Opening it says why.
    return {};
  }
}

c10::Device open_device(std::string_view name) {
  if (name == "cpu") return c10::kCPU;
  if (const Card* known = card_named(name)) return known->device();
  if (name != "auto") return open_card(name);
  static const c10::Device best = open_best_device();
  return best;
}

}  // namespace sinew
