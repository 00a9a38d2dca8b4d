#pragma once

#include <ATen/ATen.h>

#include <cstdint>
#include <string>

#include "base/random.h"
#include "data/writer.h"
#include "support/support.h"

/// Small datasets of random numbers and pictures, from robots that differ in everything.
namespace sinew::test {

inline constexpr const char* kTop = "observation.images.top";
inline constexpr const char* kWrist = "observation.images.wrist";

/// Episode i has 5 + i frames. Numbers lie around `level`.
inline fs::path record_robot(const fs::path& root, const std::string& robot_type,
                             const Features& features, double level, std::int64_t episodes = 3,
                             double fps = 10) {
  DatasetWriter writer(root, {.features = features, .fps = fps, .robot_type = robot_type});
  Random random(static_cast<std::uint64_t>(level), robot_type);
  for (std::int64_t length = 5; length < 5 + episodes; ++length) {
    Batch episode{.task = std::vector<std::string>(length, "move the " + robot_type)};
    for (const Feature& feature : features) {
      const at::Tensor values = at::empty({length * feature.value_count()});
      random.fill_normal(
          {values.mutable_data_ptr<float>(), static_cast<std::size_t>(values.numel())});
      const at::Tensor shaped = values.view({length, -1}).unflatten(1, feature.shape);
      episode.tensors[feature.name] =
          feature.is_camera() ? (shaped * 60 + 128).clamp(0, 255).to(at::kByte) : shaped + level;
    }
    writer.add(episode);
  }
  writer.finish();
  return root;
}

/// Two cameras, a state of 3 and an action of 2.
inline fs::path record_arm(const fs::path& root, double level = 10, std::int64_t episodes = 3) {
  return record_robot(root, "arm",
                      {{kTop, "image", {6, 10, 3}},
                       {kWrist, "image", {8, 8, 3}},
                       {kState, "float32", {3}},
                       {kAction, "float32", {2}}},
                      level, episodes);
}

/// One camera of its own name and size, and its state and action in several columns.
inline fs::path record_crane(const fs::path& root) {
  return record_robot(root, "crane",
                      {{"video.front", "image", {12, 7, 3}},
                       {"state.joints", "float32", {4}, {"a", "b", "c", "d"}},
                       {"state.joint_velocity", "float32", {4}},
                       {"state.gripper", "float32", {1}},
                       {"action.joints", "float32", {4}},
                       {"action.gripper", "float32", {1}}},
                      500, 2, 30);
}

/// The crane as an entry of `--dataset.mixture`, with a state of 5 and an action of 4.
inline Json crane_entry(const fs::path& root) {
  return {{"root", root},
          {"state", {"state.joints", "state.gripper"}},
          {"action", "action.joints[1:], action.gripper"},
          {"rename_map", {{"video.front", kTop}}}};
}

}  // namespace sinew::test
