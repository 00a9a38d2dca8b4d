#pragma once

#include <cstdint>

#include "base/json.h"
#include "batch/batch.h"

namespace sinew {

/// A request to a policy server, or its reply: a map whose values may be NumPy arrays.
struct Message {
  /// On the CPU. One inside a nested map or list is named by its path, as in "images/cam_high".
  NamedTensors arrays;
  /// Everything else, nested as it was sent. An array without axes is a plain value, and bytes
  /// are text.
  Json values = Json::object();
};

// A reader refuses a message past one of these before it allocates for it. An array takes no more
// memory than its bytes in the message.
inline constexpr std::int64_t kMaxMessageDepth = 16;
inline constexpr std::int64_t kMaxMessageValues = 16384;
inline constexpr std::int64_t kMaxMessageKeys = 256;
inline constexpr std::int64_t kMaxMessageKeyBytes = 256;
inline constexpr std::int64_t kMaxMessageTextBytes = 65536;
inline constexpr std::int64_t kMaxMessageArrays = 64;
inline constexpr std::int64_t kMaxMessageArrayAxes = 8;

}  // namespace sinew
