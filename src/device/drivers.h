#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "device/driver.h"

namespace sinew {

/// What this build and this host have of one vendor's.
struct VendorSurvey {
  /// As `--policy.device` spells it: "cuda", "hcu", "npu", or a plug-in's name.
  std::string device;
  /// "NVIDIA", "AMD or Hygon", "Ascend" or "plug-in".
  std::string vendor;
  /// Whether this build has the vendor's driver.
  bool is_built = false;
  /// Whether the host shows the vendor's device nodes, and no variable hides all their cards.
  bool is_on_host = false;
  /// Its obstacle also tells of a driver that is not built, or does not load.
  Inventory inventory;
};

/// Every vendor's, with the plug-in's first if SINEW_DEVICE_PLUGIN names one. It loads their
/// runtimes, which may crash or hang, but opens no card and throws nothing.
std::vector<VendorSurvey> survey_vendors();

/// The driver of the cards that `--policy.device` calls `name`, such as "npu", or null if no vendor
/// uses that name. Fails, saying how to build for it, if this build lacks it or it does not load.
Driver* driver_named(std::string_view name);

/// The plug-in's name, or else those of the drivers whose cards the host has, built ones first.
/// "auto" takes the first.
std::vector<std::string> drivers_on_host();

/// The plug-in that has been loaded, or null. LibTorch allows a process one.
Driver* loaded_plugin();

}  // namespace sinew
