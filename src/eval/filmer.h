#pragma once

#include <memory>

#include "base/files.h"
#include "eval/rollout.h"

namespace sinew {

/// Films every state of an episode into an MP4 file: the spectator's view with the cameras beside
/// it, or where the simulator has no such view, the cameras side by side at their own size.
std::unique_ptr<EpisodeWatcher> make_filmer(fs::path path, const EnvSpec& spec);

}  // namespace sinew
