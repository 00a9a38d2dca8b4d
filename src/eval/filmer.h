#pragma once

#include <memory>

#include "base/files.h"
#include "eval/rollout.h"

namespace sinew {

/// Films an episode into an MP4 file that plays in real time: the spectator's view with the cameras
/// beside it, or where the simulator has no such view, the cameras side by side at their own size.
/// Every state is a frame, unless `EnvSpec::video_fps` asks for fewer; the others are never drawn.
std::unique_ptr<EpisodeWatcher> make_filmer(fs::path path, const EnvSpec& spec);

}  // namespace sinew
