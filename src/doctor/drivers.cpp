#include "device/drivers.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <fstream>

#include "doctor/stages.h"

namespace sinew::doctor {
namespace {

using Names = std::vector<const char*>;

/// How a vendor's cards show on a host. Paths count from the root.
struct VendorTraces {
  const char* vendor;
  /// Any of the first, and none of the second, means that the host has the vendor's driver.
  Names signs;
  Names signs_of_another;
  /// The nodes that all cards need.
  Names controls;
  /// A card's node is this and a number.
  const char* card;
  const char* version_file;
  /// These hide all cards if they are empty or -1.
  Names visibility;
  Names other_variables;
  const char* remedy;
};

std::vector<VendorTraces> vendor_traces() {
  return {
      {.vendor = "NVIDIA",
       .signs = {"dev/nvidiactl", "proc/driver/nvidia/version"},
       .controls = {"dev/nvidiactl"},
       .card = "dev/nvidia",
       .version_file = "proc/driver/nvidia/version",
       .visibility = {"CUDA_VISIBLE_DEVICES"},
       .other_variables = {"NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES"},
       .remedy = "Start the container with --gpus=all, or ask the scheduler for a card."},
      {.vendor = "Ascend",
       .signs = {"dev/davinci_manager", "usr/local/Ascend/driver"},
       .controls = {"dev/davinci_manager", "dev/devmm_svm", "dev/hisi_hdc"},
       .card = "dev/davinci",
       .version_file = "usr/local/Ascend/driver/version.info",
       .visibility = {"ASCEND_RT_VISIBLE_DEVICES"},
       .other_variables = {"ASCEND_VISIBLE_DEVICES", "ASCEND_HOME_PATH", "ASCEND_OPP_PATH"},
       .remedy = "Give the container /dev/davinciN, /dev/davinci_manager, /dev/devmm_svm and "
                 "/dev/hisi_hdc with --device, and mount /usr/local/Ascend/driver."},
      {.vendor = "AMD",
       .signs = {"dev/kfd", "sys/class/kfd"},
       .signs_of_another = {"dev/mkfd", "opt/hyhal"},
       .controls = {"dev/kfd"},
       .card = "dev/dri/renderD",
       .version_file = "sys/module/amdgpu/version",
       .visibility = {"HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"},
       .other_variables = {"HSA_OVERRIDE_GFX_VERSION", "ROCM_PATH"},
       .remedy = "Start the container with --device=/dev/kfd --device=/dev/dri."},
      {.vendor = "Hygon",
       .signs = {"dev/mkfd", "opt/hyhal"},
       .controls = {"dev/kfd", "dev/mkfd"},
       .card = "dev/dri/renderD",
       .version_file = "sys/module/hycu/version",
       .visibility = {"HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"},
       .other_variables = {"ROCM_PATH"},
       .remedy = "Start the container with --device=/dev/kfd --device=/dev/mkfd "
                 "--device=/dev/dri, and mount /opt/hyhal."},
  };
}

bool host_shows(const Host& host, const fs::path& path) {
  std::error_code ignored;
  return fs::exists(host.root / path, ignored);
}

std::vector<fs::path> card_nodes(const Host& host, const fs::path& start) {
  const std::string prefix = start.filename();
  std::vector<fs::path> nodes;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(host.root / start.parent_path(), ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix) &&
        std::isdigit(static_cast<unsigned char>(name[prefix.size()])) != 0) {
      nodes.push_back(start.parent_path() / name);
    }
  }
  std::ranges::sort(nodes);
  return nodes;
}

/// The first word of a driver's file that looks like "550.54.15".
std::string driver_version(const fs::path& path) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    word.erase(0, word.find('=') + 1);
    if (word.find_first_of("0123456789") == 0 && word.find('.') != std::string::npos) return word;
  }
  return "of unknown version";
}

/// What keeps this process from the vendor's cards, and the remedy. Empty if nothing does.
std::pair<std::string, std::string> find_barrier(const Host& host, const VendorTraces& traces) {
  std::vector<fs::path> nodes = card_nodes(host, traces.card);
  if (nodes.empty()) return {fmt::format("there is no /{}N", traces.card), traces.remedy};
  nodes.insert(nodes.end(), traces.controls.begin(), traces.controls.end());
  for (const fs::path& node : nodes) {
    if (!host_shows(host, node)) return {fmt::format("/{} is missing", node), traces.remedy};
    if (access((host.root / node).c_str(), R_OK | W_OK) != 0) {
      return {fmt::format("this user may not open /{}", node),
              fmt::format("Join the group that owns /{}; for a container, --group-add.", node)};
    }
  }
  for (const char* name : traces.visibility) {
    const std::string value = host.variable(name);
    if (!host.has_variable(name) || (!value.empty() && value != "-1")) continue;
    return {fmt::format("{} hides every card", name), fmt::format("Unset {}.", name)};
  }
  return {};
}

Result inspect_vendor(const Host& host, const VendorTraces& traces) {
  const auto is_shown = [&](const char* path) { return host_shows(host, path); };
  if (std::ranges::none_of(traces.signs, is_shown) ||
      std::ranges::any_of(traces.signs_of_another, is_shown)) {
    return {Status::kSkipped, "no driver"};
  }
  const std::string version = driver_version(host.root / traces.version_file);
  const std::vector<fs::path> cards = card_nodes(host, traces.card);
  Result result{.detail = fmt::format("driver {}, nodes for {} card{}", version, cards.size(),
                                      cards.size() == 1 ? "" : "s"),
                .facts = {{"driver", version}, {"nodes", cards}, {"variables", Json::object()}}};
  for (const Names& names : {traces.visibility, traces.other_variables}) {
    for (const char* name : names) {
      if (!host.has_variable(name)) continue;
      const std::string value = host.variable(name);
      result.detail += fmt::format(", {}={}", name, value);
      result.facts["variables"][name] = value;
    }
  }
  if (const auto [barrier, remedy] = find_barrier(host, traces); !barrier.empty()) {
    result.status = Status::kWarning;
    result.detail += "; " + barrier;
    result.advice = remedy;
  }
  return result;
}

Result find_container(const Host& host) {
  if (!host.variable("KUBERNETES_SERVICE_HOST").empty()) return {.detail = "Kubernetes"};
  if (host_shows(host, ".dockerenv")) return {.detail = "Docker"};
  if (host_shows(host, "run/.containerenv")) return {.detail = "Podman"};
  if (host_shows(host, ".singularity.d")) return {.detail = "Apptainer"};
  return {Status::kSkipped, "no sign of one"};
}

Result list_cards() {
  Result result{.facts = {{"cards", Json::array()}, {"versions", Json::object()}}};
  std::vector<std::string> parts;
  for (const VendorSurvey& survey : survey_vendors()) {
    const Inventory& inventory = survey.inventory;
    for (std::size_t index = 0; index < inventory.cards.size(); ++index) {
      const CardListing& card = inventory.cards[index];
      const std::string device = fmt::format("{}:{}", survey.device, index);
      parts.push_back(fmt::format("{} is {}", device, card.name));
      result.facts["cards"].push_back(
          {{"device", device}, {"name", card.name}, {"memory_bytes", card.memory_bytes}});
    }
    for (const auto& [library, version] : inventory.versions) {
      parts.push_back(fmt::format("{} {}", library, version));
      result.facts["versions"][library] = version;
    }
    if (inventory.cards.empty() && (survey.is_on_host || survey.vendor == "plug-in")) {
      parts.push_back(fmt::format("no {} card can be used", survey.vendor));
      result.status = Status::kWarning;
      result.advice += (result.advice.empty() ? "" : " ") + inventory.obstacle;
    }
  }
  if (result.status == Status::kPassed && result.facts["cards"].empty()) {
    result.status = Status::kSkipped;
    parts.insert(parts.begin(), "none");
  }
  result.detail = fmt::format("{}", fmt::join(parts, "; "));
  return result;
}

}  // namespace

Checks driver_checks(const Host& host) {
  Checks checks{
      {{"looking for a container", "container"}, {}, [host] { return find_container(host); }}};
  for (const VendorTraces& traces : vendor_traces()) {
    checks.push_back({{fmt::format("looking for {}'s driver", traces.vendor), traces.vendor},
                      {},
                      [host, traces] { return inspect_vendor(host, traces); }});
  }
  checks.push_back({{kListingCards, "cards"}, {}, list_cards});
  return checks;
}

}  // namespace sinew::doctor
