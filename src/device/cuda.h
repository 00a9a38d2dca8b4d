#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/card.h"

/// CMake chooses between cuda.cpp and no_cuda.cpp.
namespace sinew::cuda {

/// Fails with the cause and the remedy if this build, the driver or the card will not do.
std::unique_ptr<Card> open_card(c10::DeviceIndex index);

/// Has an open card's `peak_bytes` start again from what is held now. False without CUDA.
bool restart_peak(c10::DeviceIndex index);

/// Whether NVIDIA's driver has a card here that CUDA_VISIBLE_DEVICES does not hide, whatever this
/// build can do with it.
bool host_has_card();

/// The PCI addresses of the cards that this build can see, by index. No card is opened.
std::vector<std::string> card_addresses();

}  // namespace sinew::cuda
