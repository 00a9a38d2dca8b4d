#include "data/dataset.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/log.h"
#include "data/dataset_view.h"
#include "data/frame_tensors.h"
#include "data/statistics.h"
#include "data/streamed_statistics.h"

namespace sinew {
namespace {

constexpr std::int64_t kMaxChunkSize = 100'000;

/// The features that a sample holds, each once.
std::vector<std::string> sampled_features(const SampleSpec& spec) {
  std::vector<std::string> names = spec.features;
  if (spec.chunk_size > 0) names.push_back(spec.action);
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

at::Tensor read_frames(const Dataset& dataset, const Feature& feature,
                       std::span<const std::int64_t> frames) {
  at::Tensor values = empty_frames(feature, std::ssize(frames));
  dataset.read_feature(feature, frames, values);
  return values;
}

/// Visits the frames of these episodes with a feature's values in them, a megabyte or so at a time.
template <class Visit>
void for_each_piece(const Dataset& dataset, const Feature& feature,
                    std::span<const std::int64_t> episodes, const Visit& visit) {
  constexpr std::int64_t kValuesInPiece = 100'000;
  const std::int64_t most = 1 + (kValuesInPiece / std::max<std::int64_t>(feature.value_count(), 1));
  std::vector<std::int64_t> frames;
  const auto flush = [&] {
    if (!frames.empty()) visit(frames, read_frames(dataset, feature, frames));
    frames.clear();
  };
  for (const std::int64_t index : episodes) {
    const Episode& episode = dataset.info().episode(index);
    for (std::int64_t row = 0; row < episode.length; ++row) {
      frames.push_back(episode.first_frame + row);
      if (std::ssize(frames) == most) flush();
    }
  }
  flush();
}

/// The frames at these offsets from each sample's, clamped to its episode. Fills the mask `is_pad`
/// unless that is null.
std::vector<std::int64_t> window_frames(const DatasetInfo& info,
                                        std::span<const std::int64_t> frames, std::int64_t start,
                                        std::int64_t size, bool* is_pad) {
  std::vector<std::int64_t> rows;
  rows.reserve(frames.size() * size);
  for (const std::int64_t frame : frames) {
    const Episode& episode = info.episode_of_frame(frame);
    const std::int64_t last = episode.first_frame + episode.length - 1;
    for (std::int64_t row = frame + start; row < frame + start + size; ++row) {
      rows.push_back(std::clamp(row, episode.first_frame, last));
      if (is_pad != nullptr) is_pad[rows.size() - 1] = rows.back() != row;
    }
  }
  return rows;
}

/// Drops stored values that cannot be this feature's.
void drop_unusable(FeatureStatistics& statistics, const Feature& feature, std::string_view source) {
  const std::int64_t size = feature.is_camera() ? 3 : feature.value_count();
  const std::size_t dropped = std::erase_if(statistics, [&](const auto& entry) {
    return std::ssize(entry.second) != (entry.first == "count" ? 1 : size) ||
           !std::ranges::all_of(entry.second, [](double value) { return std::isfinite(value); });
  });
  if (dropped > 0 && !feature.is_camera()) {
    log::warn("{} stores statistics of {} that are not {} finite numbers. Exact ones replace them.",
              source, feature.name, size);
  }
}

}  // namespace

std::int64_t DatasetInfo::frame_count() const {
  return episodes.empty() ? 0 : episodes.back().first_frame + episodes.back().length;
}

std::int64_t DatasetInfo::frame_count(std::span<const std::int64_t> of_episodes) const {
  std::int64_t count = 0;
  for (const std::int64_t index : of_episodes) count += episode(index).length;
  return count;
}

std::vector<std::int64_t> DatasetInfo::episode_indices() const {
  std::vector<std::int64_t> indices;
  std::ranges::transform(episodes, std::back_inserter(indices), &Episode::index);
  return indices;
}

const Feature& DatasetInfo::feature(std::string_view name) const {
  if (const Feature* found = find_feature(features, name)) return *found;
  fail("The dataset at {} has no feature '{}'. Its features are: {}.{}", source, name,
       fmt::join(feature_names(features), ", "),
       name == kState || name == kAction ? composition_advice(features) : "");
}

const Episode& DatasetInfo::episode(std::int64_t index) const {
  const auto found = std::ranges::lower_bound(episodes, index, {}, &Episode::index);
  if (found != episodes.end() && found->index == index) return *found;
  fail("The dataset at {} has no episode {}. Its {} episodes are numbered from {} to {}.", source,
       index, episodes.size(), episodes.at(0).index, episodes.back().index);
}

const Episode& DatasetInfo::episode_of_frame(std::int64_t frame) const {
  if (frame < 0 || frame >= frame_count()) {
    fail("The dataset at {} has no frame {}. Its frames are numbered from 0 to {}.", source, frame,
         frame_count() - 1);
  }
  return *std::prev(std::ranges::upper_bound(episodes, frame, {}, &Episode::first_frame));
}

std::size_t DatasetInfo::part_of_episode(std::int64_t index) const {
  if (parts.empty()) return 0;
  return std::ranges::upper_bound(parts, index, {}, &DatasetPart::first_episode) - parts.begin() -
         1;
}

Batch Dataset::allocate(std::int64_t size, const SampleSpec& spec) const {
  if (spec.chunk_size > kMaxChunkSize) {
    fail("A chunk of {} actions is too long: the limit is {}.", spec.chunk_size, kMaxChunkSize);
  }
  Batch batch;
  batch.task.resize(size);
  for (const std::string& name : sampled_features(spec)) {
    const Feature& feature = info().feature(name);
    if (name == spec.action && spec.chunk_size > 0) {
      batch.tensors[name] = empty_frames(feature, size * spec.chunk_size)
                                .view({size, spec.chunk_size, feature.value_count()});
      batch.tensors[kActionIsPad] = at::empty({size, spec.chunk_size}, at::kBool);
    } else if (spec.history_steps > 0) {
      batch.tensors[name] =
          empty_frames(feature, size * spec.history_steps).unflatten(0, {size, spec.history_steps});
    } else {
      batch.tensors[name] = empty_frames(feature, size);
    }
  }
  return batch;
}

void Dataset::read_into(Batch& batch, std::int64_t first_row, std::span<const std::int64_t> frames,
                        const SampleSpec& spec) const {
  for (std::int64_t i = 0; i < std::ssize(frames); ++i) {
    (void)info().episode_of_frame(frames[i]);
    batch.task.at(first_row + i) = task(frames[i]);
  }
  const auto rows_of = [&](std::string_view name) {
    const at::Tensor& all = batch.at(name);
    return batch.size() == std::ssize(frames) ? all : all.narrow(0, first_row, std::ssize(frames));
  };
  for (const std::string& name : sampled_features(spec)) {
    if (name == spec.action && spec.chunk_size > 0) {
      auto* is_pad = rows_of(kActionIsPad).mutable_data_ptr<bool>();
      read_feature(info().feature(name),
                   window_frames(info(), frames, spec.chunk_start, spec.chunk_size, is_pad),
                   rows_of(name).flatten(0, 1));
    } else if (const std::int64_t steps = spec.history_steps; steps > 0) {
      read_feature(info().feature(name), window_frames(info(), frames, 1 - steps, steps, nullptr),
                   rows_of(name).flatten(0, 1));
    } else {
      read_feature(info().feature(name), frames, rows_of(name));
    }
  }
}

Batch Dataset::read(std::span<const std::int64_t> frames, const SampleSpec& spec) const {
  Batch batch = allocate(std::ssize(frames), spec);
  read_into(batch, 0, frames, spec);
  return batch;
}

at::Tensor Dataset::column(const Feature& feature) const {
  return read_frames(*this, feature, frames_of(info(), info().episode_indices()));
}

void Dataset::scan(const Feature& feature, const Episode& episode,
                   const std::function<void(const at::Tensor&)>& visit) const {
  constexpr std::int64_t kValuesAtATime = 100'000'000;
  const std::int64_t step = 1 + (kValuesAtATime / std::max<std::int64_t>(feature.value_count(), 1));
  const std::vector<std::int64_t> frames = frames_of(info(), std::span(&episode.index, 1));
  for (std::int64_t first = 0; first < episode.length; first += step) {
    const auto part = std::span(frames).subspan(first, std::min(step, episode.length - first));
    for (const at::Tensor& value : read_frames(*this, feature, part).unbind()) visit(value);
  }
}

void Dataset::verify(const SampleSpec& spec, std::span<const std::int64_t> episodes) const {
  const std::vector<std::string> names = sampled_features(spec);
  verify_files(names, episodes);
  for (const std::string& name : names) {
    const Feature& feature = info().feature(name);
    if (!feature.dtype.starts_with("float")) continue;
    for_each_piece(*this, feature, episodes, [&](const auto& frames, const at::Tensor& values) {
      const auto row = first_row_not_finite(values);
      if (!row) return;
      const Episode& episode = info().episode_of_frame(frames[*row]);
      fail(
          "{}: '{}' is NaN or infinite in frame {} of episode {}. Repair it, or leave the episode "
          "out with --dataset.episodes.",
          file_of(frames[*row]), name, frames[*row] - episode.first_frame, episode.index);
    });
  }
}

Statistics Dataset::statistics(std::span<const std::string> features) const {
  Statistics stored = stored_statistics();
  Statistics chosen;
  for (const std::string& name : features) {
    const Feature& feature = info().feature(name);
    FeatureStatistics& values = stored[name];
    drop_unusable(values, feature, info().source);
    const auto is_stored = [&](const char* key) { return values.contains(key); };
    if (!feature.is_camera() && !std::ranges::all_of(kStatisticNames, is_stored)) {
      values.merge(exact_statistics(std::array{this}, name));
    }
    if (!values.empty()) chosen[name] = values;
  }
  return chosen;
}

FeatureStatistics exact_statistics(std::span<const Dataset* const> datasets,
                                   std::string_view name) {
  const std::int64_t width = datasets.front()->info().feature(name).value_count();
  const auto is_float32 = [&](const Dataset* dataset) {
    return dataset->info().feature(name).dtype == "float32";
  };
  // Streaming takes some 200 kB for each dimension, which a short table would not repay.
  constexpr std::int64_t kFewestStreamedFrames = 20'000;
  std::int64_t frames = 0;
  for (const Dataset* dataset : datasets) frames += dataset->info().frame_count();
  if (frames < kFewestStreamedFrames || !std::ranges::all_of(datasets, is_float32)) {
    std::vector<at::Tensor> columns;
    for (const Dataset* dataset : datasets) {
      const DatasetInfo& info = dataset->info();
      columns.push_back(dataset->column(info.feature(name)).view({info.frame_count(), width}));
    }
    return compute_statistics(columns.size() == 1 ? columns.front() : at::cat(columns));
  }
  return streamed_statistics(width, [&](const auto& take) {
    for (const Dataset* dataset : datasets) {
      for_each_piece(*dataset, dataset->info().feature(name), dataset->info().episode_indices(),
                     [&](const auto&, const at::Tensor& values) {
                       take(std::span(values.const_data_ptr<float>(), values.numel()));
                     });
    }
  });
}

Statistics training_statistics(const Dataset& dataset, const DatasetOptions& options,
                               std::span<const std::string> features) {
  Statistics statistics = dataset.statistics(features);
  for (const std::string& name : features) {
    const Feature& feature = dataset.info().feature(name);
    if (feature.is_camera() && options.use_imagenet_stats) {
      statistics[name]["mean"] = {0.485, 0.456, 0.406};
      statistics[name]["std"] = {0.229, 0.224, 0.225};
    } else if (!feature.is_camera() && options.recompute_stats) {
      statistics[name] = exact_statistics(std::array{&dataset}, name);
    }
  }
  return statistics;
}

EpisodeSplit split_episodes(const DatasetInfo& info, const DatasetOptions& options) {
  EpisodeSplit split;
  for (const DatasetPart& part : info.parts) {
    std::ranges::copy(part.split.train, std::back_inserter(split.train));
    std::ranges::copy(part.split.held_out, std::back_inserter(split.held_out));
  }
  if (!info.parts.empty()) return split;

  const std::vector<std::int64_t> chosen = options.episodes.value_or(info.episode_indices());
  if (chosen.empty()) fail_usage("--dataset.episodes is empty. Leave it out to use all episodes.");
  std::map<std::string, std::vector<std::int64_t>> by_task;
  std::set<std::int64_t> seen;
  for (const std::int64_t index : chosen) {
    if (!seen.insert(index).second) fail_usage("--dataset.episodes names episode {} twice.", index);
    const std::vector<std::string>& tasks = info.episode(index).tasks;
    by_task[tasks.empty() ? "" : tasks.front()].push_back(index);
  }
  for (const auto& [task, episodes] : by_task) {
    const auto held_out = static_cast<std::int64_t>(
        std::ceil(static_cast<double>(episodes.size()) * std::clamp(options.eval_split, 0.0, 1.0)));
    split.train.insert(split.train.end(), episodes.begin(), episodes.end() - held_out);
    split.held_out.insert(split.held_out.end(), episodes.end() - held_out, episodes.end());
  }
  if (split.train.empty()) {
    fail_usage(
        "--dataset.eval_split={} holds out all {} episodes, since it takes at least one of each of "
        "their {} tasks. {}",
        options.eval_split, chosen.size(), by_task.size(),
        chosen.size() == by_task.size() ? "Set it to 0." : "Lower it, or set it to 0.");
  }
  std::ranges::sort(split.train);
  std::ranges::sort(split.held_out);
  return split;
}

std::vector<std::int64_t> frames_of(const DatasetInfo& info,
                                    std::span<const std::int64_t> episodes) {
  std::vector<std::int64_t> frames;
  for (const std::int64_t index : episodes) {
    const Episode& episode = info.episode(index);
    frames.resize(frames.size() + episode.length);
    std::iota(frames.end() - episode.length, frames.end(), episode.first_frame);
  }
  return frames;
}

}  // namespace sinew
