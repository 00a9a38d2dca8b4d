#pragma once

#include <memory>
#include <string>

#include "formats/tokenizer/tokenizer.h"
#include "policies/smolvla/model.h"
#include "policies/stored_weights.h"

// SmolVLM2 as transformers stores it. A LeRobot checkpoint only names it.
namespace sinew::smolvla {

/// From the checkpoint's own description if it has one, and otherwise from the config.json of
/// `name`, a folder or a Hub name. The published 500M backbones need no file. `checkpoint` may be
/// empty.
BackboneSizes find_backbone_sizes(const std::string& name, const fs::path& checkpoint);

/// The backbone's weights, under SmolVLA's names.
std::shared_ptr<StoredWeights> open_backbone_weights(const std::string& name);

/// Whether LeRobot, on any machine, finds the backbone under this name.
bool is_portable_name(const std::string& name);

/// Writes the description that `find_backbone_sizes` prefers, and returns its folder's name within
/// `checkpoint`. With a tokenizer, that folder is one that LeRobot accepts as `vlm_model_name`.
fs::path describe_backbone(const fs::path& checkpoint, const BackboneSizes& sizes,
                           const Tokenizer* tokenizer);

/// The ids of the two tokens that go before a picture.
std::vector<std::int64_t> find_picture_marks(const Tokenizer& tokenizer);

}  // namespace sinew::smolvla
