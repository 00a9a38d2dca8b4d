#pragma once

#include <cstdint>

#include "base/json.h"
#include "cli/training_setup.h"

namespace sinew {

/// Logs what the run's remaining `steps` are expected to take on this rank's device, and returns
/// that as `memory_record` does. If it cannot fit, fails with the flags under which it would. Every
/// rank calls it, before any has read a weight or started a loader.
Json check_training_memory(const TrainingSetup& setup, std::int64_t steps);

}  // namespace sinew
