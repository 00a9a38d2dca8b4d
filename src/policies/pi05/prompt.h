#pragma once

#include <span>
#include <string>
#include <string_view>

#include "policies/pi05/config.h"

namespace sinew::pi05 {

/// The text that the model reads. It is also the only way in which the normalised state reaches it.
std::string write_prompt(std::string_view task, std::span<const float> state);

/// The same, with the state padded or left out as `settings` say.
std::string write_prompt(std::string_view task, std::span<const float> state,
                         const Settings& settings);

}  // namespace sinew::pi05
