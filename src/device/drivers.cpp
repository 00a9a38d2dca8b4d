#include "device/drivers.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/program_folder.h"
#include "device/ascend/releases.h"
#include "device/cuda.h"

namespace sinew {
namespace {

namespace fs = std::filesystem;

struct Vendor {
  std::string_view device;
  std::string_view name;
  /// Files of which one exists where its driver has a card.
  std::array<const char*, 2> nodes;
  /// Hides all its cards if it is empty or -1.
  const char* visibility;
  /// What a build without it lacks, and how to make one with it.
  std::string_view toolkit;
  std::string_view recipe;
};

// NVIDIA's second node is how a card appears under the Windows Subsystem for Linux. Hygon's hosts
// have AMD's node too.
constexpr std::array<Vendor, 3> kVendors{{
    {"cuda",
     "NVIDIA",
     {"/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"},
     "CUDA_VISIBLE_DEVICES",
     "CUDA (SINEW_WITH_CUDA=OFF)",
     "Run `./run build` on a host where `nvidia-smi` lists a card"},
    {"hcu",
     "AMD or Hygon",
     {"/dev/kfd", "/dev/mkfd"},
     "HIP_VISIBLE_DEVICES",
     "ROCm",
     "Run `./run build --torch=DIR` with the vendor's PyTorch, as docs/rocm.md says"},
    {"npu",
     "Ascend",
     {"/dev/davinci_manager", "/dev/davinci0"},
     "ASCEND_RT_VISIBLE_DEVICES",
     "libtorch_npu",
     "Run `./run build --torch=DIR --torch_npu=DIR`, as docs/ascend.md says"},
}};

Driver* plugin = nullptr;
fs::path plugin_file;

bool is_on_host(const Vendor& vendor) {
  if (const char* visible = std::getenv(vendor.visibility)) {
    if (std::string_view(visible).empty() || std::string_view(visible) == "-1") return false;
  }
  std::error_code ignored;
  return std::ranges::any_of(vendor.nodes,
                             [&](const char* node) { return fs::exists(node, ignored); });
}

/// The library is never closed, since LibTorch keeps what it registers.
Driver& load_plugin(const fs::path& file, std::string_view remedy) {
  if (plugin != nullptr && file == plugin_file) return *plugin;
  if (plugin != nullptr) {
    fail("{} cannot be loaded beside {}: LibTorch allows a process one such device. Unset {}.",
         file, plugin_file, kDevicePluginVariable);
  }
  // An undefined symbol should be an error now, and not the end of a later step.
  void* library = dlopen(file.c_str(), RTLD_NOW);
  if (library == nullptr) fail("Cannot load {}: {}. {}", file, dlerror(), remedy);
  const auto entry =
      reinterpret_cast<decltype(&sinew_device_plugin)>(dlsym(library, "sinew_device_plugin"));
  if (entry == nullptr) fail("{} does not define sinew_device_plugin. {}", file, remedy);
  plugin = entry(kDevicePluginVersion);
  if (plugin == nullptr) fail("{} was made for another version of Sinew. Build it again.", file);
  plugin_file = file;
  return *plugin;
}

bool names_plugin() {
  const char* file = std::getenv(kDevicePluginVariable);
  return file != nullptr && *file != '\0';
}

Driver& named_plugin() {
  return load_plugin(fs::absolute(std::getenv(kDevicePluginVariable)),
                     fmt::format("Correct or unset {}.", kDevicePluginVariable));
}

/// Ascend's driver is a plug-in beside the program, which so starts without CANN, and can say that
/// it is missing.
fs::path ascend_plugin_file() { return program_folder() / "libsinew_npu.so"; }

bool is_built_for(const Vendor& vendor) {
  if (vendor.device == "npu") return fs::exists(ascend_plugin_file());
  return built_in_driver() != nullptr && built_in_driver()->name() == vendor.device;
}

Driver& driver_of(const Vendor& vendor) {
  if (!is_built_for(vendor)) {
    fail("{} Sinew was built without {}. {}, or use --policy.device=cpu.",
         is_on_host(vendor) ? fmt::format("This host has an {} card, but", vendor.name)
                            : fmt::format("No {} card was found, and", vendor.name),
         vendor.toolkit, vendor.recipe);
  }
  if (vendor.device != "npu") return *built_in_driver();
  return load_plugin(
      ascend_plugin_file(),
      fmt::format("A missing library means that CANN's set_env.sh has not been sourced, and an "
                  "undefined symbol that the releases do not fit. {}",
                  ascend::kReleasesThatFit));
}

template <class Find>
void take_inventory(VendorSurvey& survey, const Find& find_driver) {
  try {
    survey.inventory = find_driver().inventory();
  } catch (const c10::Error& error) {
    survey.inventory.obstacle = error.msg();
  } catch (const std::exception& error) {
    survey.inventory.obstacle = error.what();
  }
}

}  // namespace

std::vector<VendorSurvey> survey_vendors() {
  std::vector<VendorSurvey> surveys;
  if (names_plugin()) {
    VendorSurvey& survey = surveys.emplace_back(VendorSurvey{
        .device = "plug-in", .vendor = "plug-in", .is_built = true, .is_on_host = true});
    take_inventory(survey, [&]() -> Driver& {
      survey.device = named_plugin().name();
      return named_plugin();
    });
  }
  for (const Vendor& vendor : kVendors) {
    VendorSurvey& survey = surveys.emplace_back(VendorSurvey{.device = std::string(vendor.device),
                                                             .vendor = std::string(vendor.name),
                                                             .is_built = is_built_for(vendor),
                                                             .is_on_host = is_on_host(vendor)});
    take_inventory(survey, [&]() -> Driver& { return driver_of(vendor); });
  }
  return surveys;
}

Driver* driver_named(std::string_view name) {
  if (names_plugin() && named_plugin().name() == name) return plugin;
  // To PyTorch's users, a ROCm build's cards are "cuda".
  if (name == "cuda" && built_in_driver() != nullptr) return built_in_driver();
  const auto* vendor = std::ranges::find(kVendors, name, &Vendor::device);
  return vendor != kVendors.end() ? &driver_of(*vendor) : nullptr;
}

std::vector<std::string> drivers_on_host() {
  if (names_plugin()) return {named_plugin().name()};
  std::vector<std::string> names;
  for (const Vendor& vendor : kVendors) {
    if (!is_on_host(vendor)) continue;
    names.emplace(is_built_for(vendor) ? names.begin() : names.end(), vendor.device);
  }
  return names;
}

Driver* loaded_plugin() { return plugin; }

}  // namespace sinew
