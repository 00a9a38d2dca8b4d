#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "device/card.h"

/// The outside of the simulated card. Like its inside it needs LibTorch alone, since the plug-in of
/// tests/doctor is made of the same files.
namespace sinew::test::simulated {

/// Makes it LibTorch's PrivateUse1 device under this name. Once in a process.
void register_device(const std::string& name);

std::unique_ptr<Card> make_card(CardProperties properties);

std::int64_t fence_wait_count();
std::int64_t recording_count();

}  // namespace sinew::test::simulated
