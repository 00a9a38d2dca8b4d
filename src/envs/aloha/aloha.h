#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/files.h"
#include "base/options.h"
#include "envs/env.h"
#include "render/choice.h"

namespace sinew {

struct AlohaOptions {
  static constexpr int kFps = 50;
  static constexpr const char* kInsertion = "AlohaInsertion-v0";
  static constexpr const char* kTransferCube = "AlohaTransferCube-v0";

  std::string task = kInsertion;
  std::int64_t episode_length = 400;
  std::string obs_type = "pixels_agent_pos";
  int observation_height = 480;
  int observation_width = 640;
  fs::path assets;
  RendererOptions renderer;

  void describe(Options& options);
};

/// gym-aloha: two arms pass a cube, or put a peg into a socket. See docs/aloha.md.
std::unique_ptr<Simulator> make_aloha(const AlohaOptions& options);

}  // namespace sinew
