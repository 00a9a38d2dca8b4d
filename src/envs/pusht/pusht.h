#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/options.h"
#include "envs/env.h"

namespace sinew {

struct PushtOptions {
  static constexpr int kFps = 10;

  std::int64_t episode_length = 300;
  std::string obs_type = "pixels_agent_pos";
  int visualization_height = 384;
  int visualization_width = 384;

  void describe(Options& options);
};

/// gym-pusht: a disc pushes a T onto its outline. See docs/pusht.md.
std::unique_ptr<Simulator> make_pusht(const PushtOptions& options);

}  // namespace sinew
