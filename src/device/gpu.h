#pragma once

#include <c10/core/Device.h>

#include <string_view>

namespace sinew {

/// The device that "cpu", "cuda", "cuda:N" or "auto" names, ready for work: `card_of` knows it.
/// "auto" is the first card if there is one that works; otherwise it is the CPU, with a warning if
/// the host has a card. Fails, with the cause and the remedy, if the named card cannot be used.
c10::Device open_device(std::string_view name);

}  // namespace sinew
