#pragma once

#include <span>
#include <string>
#include <string_view>

namespace sinew::pi05 {

/// The text that the model reads. It is also the only way in which the normalised state reaches it.
std::string write_prompt(std::string_view task, std::span<const float> state);

}  // namespace sinew::pi05
