#include "envs/tabletop/tabletop.h"

namespace sinew {

void TabletopOptions::describe(Options& options) {
  options.add("task", task, "pick up the named cube, or only reach the point above it")
      .one_of({"pick", "reach"});
  options.add("obs_type", obs_type, "beside the hand's state: cameras, or the named cube's place")
      .one_of({"pixels_agent_pos", "environment_state_agent_pos"});
  options.add("episode_length", episode_length, "the most steps in an episode")
      .at_least(1)
      .at_most(10'000);
  options.add("observation_height", observation_height, "of both cameras, in pixels")
      .at_least(8)
      .at_most(2048);
  options.add("observation_width", observation_width, "of both cameras, in pixels")
      .at_least(8)
      .at_most(2048);
  options.add("swap_instruction", swap_instruction,
              "as a control, name another cube than the one that is scored");
  options.add("n_objects", n_objects, "cubes on the table; with 1, the instruction never changes")
      .at_least(1)
      .at_most(3);
  renderer.describe(options);
  options.fixed("fps", kFps, "tabletop takes 10 actions a second");
  options.fixed("render_mode", "rgb_array", "tabletop is drawn without a window");
}

}  // namespace sinew
