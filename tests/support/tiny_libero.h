#pragma once

#include "support/support.h"

namespace sinew::test {

/// A folder for `--env.assets`, with the real layout and names but shapes of our own: the floor and
/// tabletop arenas, and an arm with the Panda's joints. Its tasks, with three stored states each,
/// are 0 and 1 of libero_object, and 0 (drawer), 7 (stove) and 8 (bowl on plate) of libero_goal.
/// See tools/fixtures/libero_assets.py.
inline fs::path tiny_libero_assets() { return fixture("libero_assets"); }

}  // namespace sinew::test
