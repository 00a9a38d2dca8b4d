#pragma once

#include <cstdint>

#include "base/speedups.h"

namespace sinew {

/// What the code has noted of an entry since it was selected.
struct SpeedupNotes {
  bool is_applied = false;
  /// The first reason for which it stepped aside somewhere, or null.
  const char* obstacle = nullptr;
};
SpeedupNotes notes_on(Speedup speedup);

}  // namespace sinew
