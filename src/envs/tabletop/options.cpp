#include "envs/tabletop/tabletop.h"

namespace sinew {

void TabletopOptions::describe(Options& options) {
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
  options.fixed("task", nullptr, "tabletop has one task, and each episode's seed names the cube");
  options.fixed("obs_type", "pixels_agent_pos", "tabletop gives cameras and the hand's state");
  options.fixed("render_mode", "rgb_array", "tabletop is drawn without a window");
}

}  // namespace sinew
