#include "layers/resnet_weights.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "formats/safetensors.h"
#include "layers/resnet.h"
#include "storage/hub.h"

namespace sinew {
namespace {

constexpr std::string_view kBackboneFlag = "--policy.pretrained_backbone_weights";
constexpr std::string_view kBackboneFile = "model.safetensors";

/// torchvision's weights, and where timm republishes the same values as safetensors.
struct TorchvisionWeights {
  std::string_view architecture;
  std::string_view enumeration;
  std::string_view member;
  std::string_view repository;

  /// torchvision also takes the member's name alone.
  [[nodiscard]] bool is_called(std::string_view name) const {
    if (name.starts_with(enumeration)) name.remove_prefix(enumeration.size());
    return name == member;
  }
};

constexpr std::array<TorchvisionWeights, 13> kTorchvisionWeights{{
    {"resnet18", "ResNet18_Weights.", "IMAGENET1K_V1", "timm/resnet18.tv_in1k"},
    {"resnet18", "ResNet18_Weights.", "DEFAULT", "timm/resnet18.tv_in1k"},
    {"resnet34", "ResNet34_Weights.", "IMAGENET1K_V1", "timm/resnet34.tv_in1k"},
    {"resnet34", "ResNet34_Weights.", "DEFAULT", "timm/resnet34.tv_in1k"},
    {"resnet50", "ResNet50_Weights.", "IMAGENET1K_V1", "timm/resnet50.tv_in1k"},
    {"resnet50", "ResNet50_Weights.", "IMAGENET1K_V2", "timm/resnet50.tv2_in1k"},
    {"resnet50", "ResNet50_Weights.", "DEFAULT", "timm/resnet50.tv2_in1k"},
    {"resnet101", "ResNet101_Weights.", "IMAGENET1K_V1", "timm/resnet101.tv_in1k"},
    {"resnet101", "ResNet101_Weights.", "IMAGENET1K_V2", "timm/resnet101.tv2_in1k"},
    {"resnet101", "ResNet101_Weights.", "DEFAULT", "timm/resnet101.tv2_in1k"},
    {"resnet152", "ResNet152_Weights.", "IMAGENET1K_V1", "timm/resnet152.tv_in1k"},
    {"resnet152", "ResNet152_Weights.", "IMAGENET1K_V2", "timm/resnet152.tv2_in1k"},
    {"resnet152", "ResNet152_Weights.", "DEFAULT", "timm/resnet152.tv2_in1k"},
}};

bool is_torchvision_name(std::string_view name) {
  return std::ranges::any_of(kTorchvisionWeights,
                             [&](const auto& weights) { return weights.is_called(name); });
}

std::string repository_of(const std::string& name, std::string_view architecture) {
  std::vector<std::string> choices;
  for (const TorchvisionWeights& weights : kTorchvisionWeights) {
    if (weights.architecture != architecture) continue;
    if (weights.is_called(name)) return std::string(weights.repository);
    choices.push_back(fmt::format("{}{}", weights.enumeration, weights.member));
  }
  fail("{} is '{}', which are not weights of {}. Use {}, a Hub name, a folder, or null.",
       kBackboneFlag, name, architecture, fmt::join(choices, ", "));
}

fs::path locate_backbone(const std::string& name) {
  return locate_model(
      {.name = name, .what = std::string(kBackboneFlag), .files = {std::string(kBackboneFile)}});
}

fs::path fetch_torchvision_weights(const std::string& name, std::string_view architecture) {
  const std::string repository = repository_of(name, architecture);
  try {
    return locate_backbone(repository);
  } catch (const Error& error) {
    fail("{}\n{} holds {}. {} may also name another repository, a folder or a file, or be null.",
         error.what(), repository, name, kBackboneFlag);
  }
}

bool is_batch_counter(std::string_view name) { return name.ends_with(".num_batches_tracked"); }

}  // namespace

std::optional<std::string> backbone_weights_for_lerobot(const std::optional<std::string>& weights) {
  return weights && is_torchvision_name(*weights) ? weights : std::nullopt;
}

fs::path locate_resnet_weights(const std::string& weights, std::string_view architecture) {
  const bool names_enumeration = weights.starts_with("ResNet") && !fs::exists(weights) &&
                                 weights.find('/') == std::string::npos;
  const fs::path found = names_enumeration || is_torchvision_name(weights)
                             ? fetch_torchvision_weights(weights, architecture)
                             : locate_backbone(weights);
  fs::path file = fs::is_directory(found) ? found / kBackboneFile : found;
  if (!fs::exists(file) || file.extension() != ".safetensors") {
    fail(
        "{} is '{}', but {} is not a safetensors file. Sinew reads no pickles: convert one with "
        "safetensors.torch.save_file(torch.load(FILE), \"{}\").",
        kBackboneFlag, weights, file, kBackboneFile);
  }
  return file;
}

void initialize_from_resnet_file(const fs::path& file, std::string_view architecture,
                                 const std::map<std::string, Parameter*>& parameters) {
  const auto stored = std::make_shared<const SafetensorsFile>(file);
  const auto refuse = [&](std::string_view fault, const std::string& name) {
    fail(
        "{} is not torchvision's {}: it {} '{}'. Check --policy.vision_backbone, and that {} names "
        "weights in torchvision's or timm's layout.",
        file, architecture, fault, name, kBackboneFlag);
  };
  for (const auto& [name, parameter] : parameters) {
    const auto entry = stored->entries().find(name);
    if (entry == stored->entries().end()) {
      if (is_batch_counter(name)) continue;
      refuse("lacks", name);
    }
    if (entry->second.shape != parameter->shape) refuse("has another shape for", name);
    parameter->initializer = [stored, key = name](const at::Tensor& value, Random& /*random*/) {
      stored->read_into(key, value);
    };
  }
  for (const auto& [name, entry] : stored->entries()) {
    if (!parameters.contains(name) && !is_batch_counter(name) && !name.starts_with("fc.")) {
      refuse("also holds", name);
    }
  }
  log::info("The {} backbone starts from {}", architecture, file);
}

}  // namespace sinew
