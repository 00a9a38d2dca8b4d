#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "device/runtime.h"
#include "doctor/options.h"
#include "doctor/report.h"

namespace sinew::doctor {

/// kDevices leaves out all but the devices, and the Hub and the bucket if they are asked for.
enum class Extent : std::uint8_t { kDevices, kEverything };

/// Runs the stages, and calls `on_section` as each ends. Of `wishes` it reads the device, where
/// "auto" is the CPU and every card, the threads, the output folder, the Hub and the bucket. The
/// speed-ups are those selected.
std::vector<Section> examine(Request wishes, Extent extent, double timeout_s,
                             const std::function<void(const Section&)>& on_section);

/// The quick part: a card's own checks, in the precision that training will use. Fails with the
/// doctor's diagnosis. Call it before `start_rank`, which opens the card in this process. The CPU
/// is what cards are compared with, and costs nothing here.
void require_fit_for_training(std::string_view device, const RuntimeOptions& runtime,
                              const QuickOptions& options);

}  // namespace sinew::doctor
