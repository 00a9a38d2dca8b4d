#include "envs/libero/libero.h"

namespace sinew {

void LiberoOptions::describe(Options& options) {
  options.add("task", task,
              "libero_spatial, libero_object, libero_goal, libero_10, libero_90 or your own BDDL "
              "file; several with commas");
  options.add("task_ids", task_ids, "the tasks of each suite, such as [0,3]; by default all");
  options.add("protocol", protocol, "whose step limits, picture sizes and actions per call")
      .one_of({"lerobot", "openpi", "openvla"});
  options.add("episode_length", episode_length, "the most steps; by default the protocol's")
      .at_least(1)
      .at_most(1e6);
  options
      .add("observation_height", observation_height, "in pixels; by default 360, or the protocol's")
      .at_least(8)
      .at_most(4096);
  options
      .add("observation_width", observation_width, "in pixels; by default 360, or the protocol's")
      .at_least(8)
      .at_most(4096);
  options.add("obs_type", obs_type, "pixels leaves out observation.state")
      .one_of({"pixels_agent_pos", "pixels"});
  options.add("camera_name", camera_name, "one of the two cameras or both, with commas");
  options.add("camera_name_mapping", camera_name_mapping,
              "from a camera to its name under observation.images; by default image and image2");
  options.add("control_mode", control_mode, "actions are changes of the hand's pose, or the pose")
      .one_of({"relative", "absolute"});
  options.add("fps", fps, "actions a second").at_least(1).at_most(500);
  options.add("init_states", init_states, "start from the stored states, not newly sampled ones");
  options.add("hard_reset", hard_reset, "every reset gives what a hard one does, and is quick");
  options.add("assets", assets,
              "a folder with libero/ and robosuite/; by default they are downloaded");
  renderer.describe(options);
  options.fixed("render_mode", "rgb_array", "LIBERO is drawn without a window");
  options.fixed("is_libero_plus", false, "Sinew has LIBERO's five suites, but not LIBERO-plus");
}

}  // namespace sinew
