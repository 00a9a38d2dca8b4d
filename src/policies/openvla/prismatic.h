#pragma once

#include <array>
#include <string>

#include "policies/openvla/layout.h"
#include "policies/stored_weights.h"

// Prismatic, the code that trained OpenVLA and its base VLM, saves RUN/checkpoints/NAME.pt. Such a
// file is read as OpenVLA's converter would turn it into the published layout.
namespace sinew::openvla {

/// It has Llama 2's tokenizer, and unlike Meta's repositories asks for no licence to be signed.
inline constexpr const char* kPublishedTokenizer = "openvla/openvla-7b";

/// From the run's config.json and dataset_statistics.json, either of which may be absent. Fails if
/// the config names another architecture than OpenVLA's.
Layout read_prismatic_layout(const fs::path& file);

/// Gives the file's tensors their published names. A run saves only what it trained, so the towers
/// may have to come from timm's weights: `towers` names those of DINOv2 and SigLIP, as folders,
/// files or repositories, and an empty name stands for the published one.
void convert_prismatic_weights(StoredWeights& weights, const std::array<std::string, 2>& towers);

}  // namespace sinew::openvla
