#include "envs/aloha/aloha.h"

namespace sinew {

void AlohaOptions::describe(Options& options) {
  options.add("task", task, "what the arms must do").one_of({kInsertion, kTransferCube});
  options.add("episode_length", episode_length, "the most steps in an episode")
      .at_least(1)
      .at_most(100'000);
  options.add("obs_type", obs_type, "what the policy is given")
      .one_of({"pixels_agent_pos", "pixels"});
  options.add("observation_height", observation_height, "of the top camera, in pixels")
      .at_least(8)
      .at_most(2048);
  options.add("observation_width", observation_width, "of the top camera, in pixels")
      .at_least(8)
      .at_most(2048);
  options.add("assets", assets, "a folder that holds gym_aloha/assets, in place of a download");
  renderer.describe(options);
  options.fixed("fps", kFps, "aloha takes 50 actions a second");
  options.fixed("render_mode", "rgb_array", "aloha is drawn without a window");
}

}  // namespace sinew
