#pragma once

#include <string>
#include <string_view>

#include "formats/tokenizer/tokenizer.h"
#include "policies/openvla/sequence.h"
#include "policies/openvla/sizes.h"

namespace sinew::openvla {

std::string prompt_for(std::string_view task);

/// Up to the first action token. Fails if it is too long, or has a token that the model lacks.
TokenIds tokenize_prompt(const Tokenizer& tokenizer, std::string_view task, const Sizes& sizes);

}  // namespace sinew::openvla
