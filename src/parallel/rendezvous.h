#pragma once

#include "parallel/channel.h"
#include "parallel/launch.h"

namespace sinew {

/// Of the messages between the ranks and their coordinator.
inline constexpr int kProtocolVersion = 1;

/// Rank 0's listening socket, made known to the others in the way of `launch.meeting`. A job of one
/// node listens on the loopback interface only.
Descriptor open_meeting(const Launch& launch);
/// Removes what `open_meeting` has left for the others to find.
void close_meeting(const Launch& launch);

struct Greeted {
  Channel channel;
  Json greeting;
};

/// Calls rank 0 until it answers, and fails if that takes longer than `launch.join_timeout_s`.
Greeted call_leader(const Launch& launch);

}  // namespace sinew
