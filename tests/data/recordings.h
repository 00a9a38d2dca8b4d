#pragma once

#include <ATen/ATen.h>

#include <cstdint>
#include <string>

#include "data/writer.h"
#include "support/support.h"

/// Made-up episodes in which every value follows from its episode and frame.
namespace sinew::test {

inline constexpr const char* kPngCamera = "observation.images.png";
inline constexpr const char* kVideoCamera = "observation.images.video";

inline WriterSettings toy_settings(bool with_video = false) {
  WriterSettings settings{.features = {{kPngCamera, "image", {6, 10, 3}},
                                       {kState, "float32", {3}, {"x", "y", "z"}},
                                       {kAction, "float32", {2}},
                                       {"next.done", "bool", {1}}},
                          .fps = 10,
                          .robot_type = "toy",
                          .video_codec = VideoCodec::kH264};
  if (with_video) settings.features.push_back({kVideoCamera, "video", {16, 32, 3}});
  return settings;
}

inline std::int64_t toy_length(std::int64_t episode) { return 4 + (episode % 3); }

inline Batch toy_episode(std::int64_t episode) {
  const std::int64_t length = toy_length(episode);
  const at::Tensor frame = at::arange(length, at::kFloat);
  const at::Tensor code = frame + (100 * episode);
  const at::Tensor grey = 20 + (25 * ((frame + episode) % 8));
  const at::Tensor pattern = at::arange(180).view({1, 6, 10, 3});
  return {
      .tensors = {{kPngCamera, ((pattern + code.view({-1, 1, 1, 1})) % 256).to(at::kByte)},
                  {kVideoCamera, grey.view({-1, 1, 1, 1}).expand({-1, 16, 32, 3}).to(at::kByte)},
                  {kState, at::stack({code, -code, code / 8}, 1)},
                  {kAction, at::stack({code + 0.5, frame}, 1)},
                  {"next.done", frame == length - 1}},
      .task = std::vector<std::string>(length, episode % 2 == 0 ? "fold \"é\"\n" : "擦桌子")};
}

inline void record_toys(const fs::path& root, std::int64_t episodes,
                        const WriterSettings& settings = toy_settings()) {
  DatasetWriter writer(root, settings);
  for (std::int64_t episode = 0; episode < episodes; ++episode) writer.add(toy_episode(episode));
  writer.finish();
}

/// Whether every episode of the dataset is the toy of its number.
inline ::testing::AssertionResult holds_toys(const Dataset& dataset) {
  for (const Episode& episode : dataset.info().episodes) {
    const Batch expected = toy_episode(episode.index);
    const Batch actual = dataset.read(frames_of(dataset.info(), std::span(&episode.index, 1)),
                                      {feature_names(dataset.info().features)});
    if (actual.task != expected.task) return ::testing::AssertionFailure() << "tasks differ";
    for (const auto& [name, values] : expected.tensors) {
      if (name == kVideoCamera && !actual.contains(name)) continue;
      auto result = close(actual.at(name), values, name == kVideoCamera ? 6 : 0);
      if (!result) return result << " in " << name << " of episode " << episode.index;
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace sinew::test
