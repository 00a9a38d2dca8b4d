#pragma once

#include <c10/util/intrusive_ptr.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "device/card.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

/// How Sinew reaches a vendor's cards. A plug-in includes this header and links LibTorch alone.
namespace sinew {

/// A card as its vendor's runtime lists it.
struct CardListing {
  /// "Ascend910B3".
  std::string name;
  /// Tells it from the host's other cards, whichever are hidden: its PCI address, if that is known.
  std::string address;
  /// 0 if it is not known.
  std::int64_t memory_bytes = 0;
};

/// What a vendor's runtime sees.
struct Inventory {
  /// Such as {"CANN", "9.1.0"}.
  std::vector<std::pair<std::string, std::string>> versions;
  /// By index.
  std::vector<CardListing> cards;
  /// Why there is no card, and what to do about it.
  std::string obstacle;
};

/// One kind of card. Failures are exceptions that give the cause and the remedy.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// As `--policy.device` and LibTorch spell it: "npu".
  [[nodiscard]] virtual std::string name() const = 0;
  /// Opens no card.
  [[nodiscard]] virtual Inventory inventory() = 0;
  /// Called at most once for each card of the inventory.
  virtual std::unique_ptr<Card> open(c10::DeviceIndex index) = 0;

  struct Group {
    /// Null if the vendor has no collectives. Tensors then travel through the host.
    std::shared_ptr<c10d::Backend> backend;
    /// "HCCL".
    std::string library;
  };
  /// Joins the open card of this rank to those of the others.
  virtual Group connect(const c10::intrusive_ptr<c10d::Store>& /*store*/, int /*rank*/,
                        int /*size*/) {
    return {};
  }
};

/// Raised whenever this header or card.h changes.
inline constexpr int kDevicePluginVersion = 1;
/// Names a shared library that defines `sinew_device_plugin`.
inline constexpr const char* kDevicePluginVariable = "SINEW_DEVICE_PLUGIN";

}  // namespace sinew

/// A plug-in's entry, called once, before any tensor is made on its device. It registers LibTorch's
/// PrivateUse1 device and returns a driver that lives as long as the process; or null, unless
/// `version` is the `kDevicePluginVersion` that it was built with.
extern "C" [[gnu::visibility("default")]] sinew::Driver* sinew_device_plugin(int version);
