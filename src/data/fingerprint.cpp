#include "data/fingerprint.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/random.h"

namespace sinew {
namespace {

constexpr std::int64_t kProbedFrames = 512;

std::vector<std::int64_t> probed_frames(const DatasetInfo& info,
                                        std::span<const std::int64_t> episodes) {
  std::int64_t total = 0;
  for (const std::int64_t index : episodes) total += info.episode(index).length;
  const std::int64_t step = 1 + (total / kProbedFrames);
  std::vector<std::int64_t> frames;
  std::int64_t offset = 0;
  for (const std::int64_t index : episodes) {
    const Episode& episode = info.episode(index);
    for (; offset < episode.length; offset += step) frames.push_back(episode.first_frame + offset);
    offset -= episode.length;
  }
  return frames;
}

}  // namespace

std::string data_fingerprint(const Dataset& dataset, const SampleSpec& spec,
                             std::span<const std::int64_t> episodes) {
  const DatasetInfo& info = dataset.info();
  std::uint64_t hash = 0;
  const auto add = [&hash](std::string_view bytes) { hash = Random(hash, bytes).bits(); };
  for (const std::int64_t index : episodes) {
    add(fmt::format("{} {}", index, info.episode(index).length));
  }
  for (const DatasetPart& part : info.parts) {
    add(fmt::format("{} {} {}", part.first_episode, part.robot, part.weight.value_or(0)));
  }
  std::vector<std::string> names = spec.features;
  if (spec.chunk_size > 0) names.push_back(spec.action);
  SampleSpec numbers;
  for (const std::string& name : names) {
    const Feature& feature = info.feature(name);
    add(fmt::format("{} {}", name, feature.shape));
    if (!feature.is_camera()) numbers.features.push_back(name);
  }
  const Batch probe = dataset.read(probed_frames(info, episodes), numbers);
  for (const std::string& task : probe.task) add(task);
  for (const auto& [name, values] : probe.tensors) {
    add({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  return fmt::format("{:016x}", hash);
}

}  // namespace sinew
