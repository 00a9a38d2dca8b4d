#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"
#include "envs/env.h"
#include "render/choice.h"

namespace sinew {

/// LeRobot's flags with its defaults, then Sinew's own. What is empty follows from `protocol`.
struct LiberoOptions {
  std::string task = "libero_10";
  std::optional<std::vector<std::int64_t>> task_ids;
  int fps = 20;
  std::optional<std::int64_t> episode_length;
  std::string obs_type = "pixels_agent_pos";
  std::string camera_name = "agentview_image,robot0_eye_in_hand_image";
  std::map<std::string, std::string> camera_name_mapping;
  bool init_states = true;
  bool hard_reset = true;
  std::optional<int> observation_height;
  std::optional<int> observation_width;
  std::string control_mode = "relative";

  std::string protocol = "lerobot";
  fs::path assets;
  RendererOptions renderer;

  void describe(Options& options);
};

/// The LIBERO benchmark: a Panda arm and 130 tasks told in words. See docs/libero.md.
std::unique_ptr<Simulator> make_libero(const LiberoOptions& options);

}  // namespace sinew
