#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>

#include "base/error.h"
#include "base/log_silence.h"
#include "base/progress.h"
#include "data/copy/plan.h"
#include "data/spread.h"

namespace sinew {
namespace {

constexpr std::int64_t kEpisodesDecodedBack = 4;

void expect_same(bool is_same, std::string_view name, const CopiedEpisode& item) {
  if (is_same) return;
  fail("'{}' in episode {} of {} reads back differently from the copy, so nothing was written.",
       name, item.episode->index, item.source->info().source);
}

/// NaN equals itself here.
bool have_same_bytes(const at::Tensor& one, const at::Tensor& other) {
  return one.flatten().view(at::kByte).equal(other.flatten().view(at::kByte));
}

void compare_numbers(const CopyPlan& plan, const CopiedEpisode& item, const Dataset& copy,
                     const Episode& episode) {
  const Batch expected =
      plan.table_of(item, episode_tasks(*item.source, *item.episode, plan.settings()));
  const auto frames = frames_of(copy.info(), std::span(&episode.index, 1));
  expect_same(copy.read(frames, {}).task == expected.task, kTask, item);
  for (const auto& [name, values] : expected.tensors) {
    const at::Tensor found = at::empty_like(values);
    copy.read_feature(copy.info().feature(name), frames, found);
    expect_same(have_same_bytes(found, values), name, item);
  }
}

void compare_stored(const CopiedEpisode& item, const Feature& camera, const CopySource& copy,
                    const Episode& episode) {
  if (camera.dtype == "video") {
    expect_same(!copy.stored(camera, episode).video.empty(), camera.name, item);
  } else if (!is_depth(camera)) {
    const std::vector<std::string> files = item.source->stored(camera, *item.episode).items;
    expect_same(files.empty() || files == copy.stored(camera, episode).items, camera.name, item);
  }
}

void compare_decoded(const CopiedEpisode& item, const Feature& camera, const Dataset& copy,
                     const Episode& episode) {
  const auto ends_of = [&](const Dataset& dataset, const Episode& own) {
    return dataset.read(spread_evenly(own.length, 2, own.first_frame), {{camera.name}})
        .at(camera.name);
  };
  const at::Tensor found = ends_of(copy, episode);
  expect_same(
      item.is_reencoded(camera) || found.equal(ends_of(item.source->dataset(), *item.episode)),
      camera.name, item);
}

}  // namespace

void read_back(const CopyPlan& plan, const fs::path& folder) {
  const auto result = [&] {
    const log::Silence silence;
    return open_dataset(DatasetOptions{.root = folder, .cache_mb = 0});
  }();
  const CopySource copy(*result);
  const DatasetInfo& info = result->info();
  result->verify_files(feature_names(info.features), info.episode_indices());
  const std::vector<CopiedEpisode>& items = plan.episodes();
  const std::vector<std::int64_t> decoded = spread_evenly(std::ssize(items), kEpisodesDecodedBack);
  Progress progress("Verifying", plan.frame_count(), "frames");
  at::parallel_for(0, std::ssize(items), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) {
      fail_if_copy_interrupted();
      const Episode& episode = info.episode(index);
      compare_numbers(plan, items[index], *result, episode);
      for (const Feature& camera : plan.cameras()) {
        compare_stored(items[index], camera, copy, episode);
        if (is_depth(camera) || !std::ranges::binary_search(decoded, index)) continue;
        compare_decoded(items[index], camera, *result, episode);
      }
      progress.advance(episode.length);
    }
  });
  for (std::int64_t index = 0; index < std::ssize(items); ++index) {
    fail_if_copy_interrupted();
    for (const auto& [name, values] : plan.carried_columns(items[index])) {
      expect_same(copy.values({name}, info.episode(index)).rows == values.rows, name, items[index]);
    }
  }
}

}  // namespace sinew
