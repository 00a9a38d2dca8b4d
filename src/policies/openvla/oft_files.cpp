#include "policies/openvla/oft_files.h"

#include <algorithm>
#include <array>
#include <vector>

#include "policies/openvla/sizes.h"

namespace sinew::openvla {
namespace {

constexpr std::array kOftModules{kActionHead, kStateProjector};

std::vector<fs::path> files_of_module(const fs::path& folder, std::string_view module) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(fmt::format("{}--", module)) && name.ends_with("_checkpoint.pt")) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

[[noreturn]] void refuse_variant(const fs::path& file, std::string_view variant) {
  fail(
      "{} shows that this OFT checkpoint was trained with {}, which Sinew does not implement. Use "
      "one with the L1 head and without FiLM, as those published for LIBERO are.",
      file, variant);
}

}  // namespace

bool add_oft_modules(StoredWeights& weights, const fs::path& folder) {
  constexpr std::string_view kDiffusion = "the diffusion head (use_diffusion)";
  for (const fs::path& file : files_of_module(folder, kVisionPrefix)) {
    refuse_variant(file, "FiLM (use_film)");
  }
  for (const fs::path& file : files_of_module(folder, "noisy_action_projector")) {
    refuse_variant(file, kDiffusion);
  }
  bool has_any = false;
  for (const std::string module : kOftModules) {
    const std::vector<fs::path> files = files_of_module(folder, module);
    if (files.empty()) continue;
    if (files.size() > 1) {
      fail("{} has several files for its {}: {}. Keep the one that was saved with the weights.",
           folder, module, fmt::join(files, ", "));
    }
    StoredWeights own(files.front());
    own.rename([&](std::string_view name) {
      // DistributedDataParallel's wrapper shows in the names.
      constexpr std::string_view kWrapper = "module.";
      if (name.starts_with(kWrapper)) name.remove_prefix(kWrapper.size());
      if (name.starts_with("noise_predictor.")) refuse_variant(files.front(), kDiffusion);
      return fmt::format("{}.{}", module, name);
    });
    if (own.shapes().empty()) fail("{} holds no tensors. Copy it again.", files.front());
    weights.rename([&](const std::string& name) { return name.starts_with(module) ? "" : name; });
    weights.include(own);
    has_any = true;
  }
  return has_any;
}

std::map<std::string, std::string> oft_file_prefixes() {
  std::map<std::string, std::string> prefixes;
  for (const std::string module : kOftModules) {
    prefixes[module + "--latest_checkpoint.pt"] = module + ".";
  }
  return prefixes;
}

}  // namespace sinew::openvla
