#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/files.h"
#include "layers/parameters.h"

namespace sinew {

/// The safetensors file that a value of --policy.pretrained_backbone_weights stands for.
fs::path locate_resnet_weights(const std::string& weights, std::string_view architecture);

/// Gives each parameter, listed under torchvision's name, an initializer that reads it from `file`.
/// Fails unless the file holds exactly this architecture, with or without a classifier.
void initialize_from_resnet_file(const fs::path& file, std::string_view architecture,
                                 const std::map<std::string, Parameter*>& parameters);

}  // namespace sinew
