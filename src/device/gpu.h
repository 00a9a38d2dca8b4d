#pragma once

#include <c10/core/Device.h>

#include <string>
#include <string_view>

namespace sinew {

/// The device that "cpu", "auto" or a driver's name, as in "npu" or "cuda:1", stands for, ready for
/// work: `card_of` knows it. "auto" is the first card if there is one that works; otherwise it is
/// the CPU, with a warning if the host has a card. Fails, with the cause and the remedy, if the
/// named card cannot be used.
c10::Device open_device(std::string_view name);

/// Makes a name without an index mean the card of this rank of a node, in place of the first.
/// Returns the address of the card that `name` then stands for, or "" if there is none.
std::string choose_card_for_rank(std::string_view name, int local_rank);

}  // namespace sinew
