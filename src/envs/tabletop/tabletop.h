#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/options.h"
#include "envs/env.h"
#include "render/choice.h"

namespace sinew {

struct TabletopOptions {
  static constexpr int kFps = 10;

  /// "pick" or "reach".
  std::string task = "pick";
  std::string obs_type = "pixels_agent_pos";
  std::int64_t episode_length = 60;
  int observation_height = 32;
  int observation_width = 32;
  bool swap_instruction = false;
  int n_objects = 3;
  RendererOptions renderer;

  void describe(Options& options);
};

/// The built-in task: an arm is told which of three cubes to pick up. See docs/tabletop.md.
std::unique_ptr<Simulator> make_tabletop(const TabletopOptions& options);

}  // namespace sinew
