#include "envs/libero/protocol.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"
#include "base/log.h"

namespace sinew::libero {
namespace {

/// What an evaluation script decides.
struct Script {
  std::string_view name;
  std::int64_t spatial_steps;
  int rendered_side;
  int side;
  Resampling filter;
  std::optional<std::int64_t> actions_per_call;
  std::optional<std::int64_t> episodes_per_task;
};

constexpr std::array<Script, 3> kScripts{{
    {"lerobot", 280, 360, 360, Resampling::kTriangle, std::nullopt, std::nullopt},
    {"openpi", 220, 256, 224, Resampling::kTriangle, 5, 50},
    {"openvla", 220, 256, 224, Resampling::kLanczos3, 1, 50},
}};

struct KnownCamera {
  std::string_view key;
  std::string_view camera;
  std::string_view feature;
};

constexpr std::array<KnownCamera, 2> kKnownCameras{{
    {"agentview_image", "agentview", "image"},
    {"robot0_eye_in_hand_image", "robot0_eye_in_hand", "image2"},
}};

std::int64_t step_limit(const Script& script, std::string_view suite) {
  if (suite == "libero_spatial") return script.spatial_steps;
  if (suite == "libero_object") return 280;
  if (suite == "libero_goal") return 300;
  if (suite == "libero_10") return 520;
  if (suite == "libero_90") return 400;
  return 500;
}

/// The parts of `text` between commas, without blanks around them, and each once.
std::vector<std::string> comma_separated(std::string_view text) {
  std::vector<std::string> parts;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.find(',', begin), text.size());
    std::string part(text.substr(begin, end - begin));
    part.erase(0, part.find_first_not_of(" \t"));
    part.erase(part.find_last_not_of(" \t") + 1);
    if (!part.empty() && std::ranges::find(parts, part) == parts.end()) parts.push_back(part);
    begin = end + 1;
  }
  return parts;
}

std::vector<LimitedTask> choose_tasks(const LiberoOptions& options, const Script& script) {
  if (options.task_ids && options.task_ids->empty()) {
    fail_usage("--env.task_ids is empty. Name some tasks, or leave it out to get all.");
  }
  const std::vector<std::int64_t> ids = options.task_ids.value_or(std::vector<std::int64_t>());
  std::vector<LimitedTask> tasks;
  for (const std::string& suite : comma_separated(options.task)) {
    std::vector<TaskSource> sources = select_tasks(suite, ids);
    const auto has_this_name = [&](const LimitedTask& task) {
      return task.source.suite == sources.front().suite;
    };
    if (std::ranges::any_of(tasks, has_this_name)) {
      fail_usage("Two entries of --env.task would both be reported as '{}'. Rename {}.",
                 sources.front().suite, suite);
    }
    for (TaskSource& source : sources) {
      const std::int64_t steps = options.episode_length.value_or(step_limit(script, source.suite));
      tasks.push_back({.source = std::move(source), .max_steps = steps});
    }
  }
  if (tasks.empty()) {
    fail_usage("--env.task is empty. Name a BDDL file or a suite: {}.",
               fmt::join(suite_names(), ", "));
  }
  return tasks;
}

const KnownCamera& known_camera(std::string_view key, std::string_view flag) {
  const auto* found = std::ranges::find(kKnownCameras, key, &KnownCamera::key);
  if (found == kKnownCameras.end()) {
    fail_usage("--env.{} names '{}', but LIBERO's cameras are {} and {}.", flag, key,
               kKnownCameras[0].key, kKnownCameras[1].key);
  }
  return *found;
}

std::vector<CameraFeature> choose_cameras(const LiberoOptions& options) {
  for (const auto& [key, name] : options.camera_name_mapping) {
    known_camera(key, "camera_name_mapping");
    if (name.empty()) fail_usage("--env.camera_name_mapping gives {} an empty name.", key);
  }
  std::vector<CameraFeature> cameras;
  for (const std::string& key : comma_separated(options.camera_name)) {
    const KnownCamera& known = known_camera(key, "camera_name");
    const auto mapped = options.camera_name_mapping.find(key);
    const bool renamed = mapped != options.camera_name_mapping.end();
    cameras.push_back({.camera = std::string(known.camera),
                       .feature = "observation.images." +
                                  (renamed ? mapped->second : std::string(known.feature))});
  }
  if (cameras.empty()) {
    fail_usage("--env.camera_name is empty. Name {}, {} or both.", kKnownCameras[0].key,
               kKnownCameras[1].key);
  }
  if (cameras.size() == 2 && cameras[0].feature == cameras[1].feature) {
    fail_usage("--env.camera_name_mapping makes both cameras {}. Give each its own name.",
               cameras[0].feature);
  }
  return cameras;
}

}  // namespace

Protocol resolve_protocol(const LiberoOptions& options) {
  const auto* script = std::ranges::find(kScripts, options.protocol, &Script::name);
  if (script == kScripts.end()) {
    fail_usage("--env.protocol={} is unknown. Use lerobot, openpi or openvla.", options.protocol);
  }
  Protocol protocol{.tasks = choose_tasks(options, *script),
                    .cameras = choose_cameras(options),
                    .height = options.observation_height.value_or(script->side),
                    .width = options.observation_width.value_or(script->side),
                    .filter = script->filter,
                    .passes_through_jpeg = script->name == "openvla",
                    .actions_per_call = script->actions_per_call,
                    .episodes_per_task = script->episodes_per_task};
  const bool own_size = options.observation_height || options.observation_width;
  protocol.rendered_height = own_size ? protocol.height : script->rendered_side;
  protocol.rendered_width = own_size ? protocol.width : script->rendered_side;
  if (!options.hard_reset) {
    log::warn(
        "--env.hard_reset=false changes nothing: a reset is quick here, and leaves no trace of "
        "the episode before.");
  }
  return protocol;
}

}  // namespace sinew::libero
