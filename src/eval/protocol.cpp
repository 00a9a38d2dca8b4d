#include "eval/protocol.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/speedups.h"

namespace sinew {
namespace {

bool can_apply(Speedup speedup, const PolicySpec& policy, const Placement& placement) {
  const bool is_cpu = placement.device.is_cpu();
  switch (speedup) {
    case Speedup::kFusedOptimizer:
    case Speedup::kFrameCache:
    case Speedup::kFeatureCache:
    case Speedup::kFastPhysics:
    case Speedup::kDeviceSampling:
    case Speedup::kPrefetch:
    case Speedup::kOverlapReduce:
    case Speedup::kPrefetchWeights:
    case Speedup::kNpuGroupedMatmul:
    // Unfinished evaluations from before these two existed must still match their journals.
    case Speedup::kMaskFreeAttention:
    case Speedup::kTextBuckets:
      return false;
    case Speedup::kCudaGraphs:
    case Speedup::kOverlapCopies:
      return !is_cpu;
    case Speedup::kNpuAttention:
      return placement.device.is_privateuseone();
    case Speedup::kFastMatmul:
    case Speedup::kPackWeights:
      return is_cpu;
    case Speedup::kCompactWeights:
      return is_cpu && placement.precision == Precision::kFp32;
    // Language models have these. The policies without one see through convolutions.
    case Speedup::kFusedRope:
    case Speedup::kFusedActivation:
    case Speedup::kSkipMaskedCameras:
    case Speedup::kSkipPadding:
      return policy.reads_instruction;
    case Speedup::kFastConvolution:
      return is_cpu && !policy.reads_instruction;
    case Speedup::kFoldBatchNorm:
      return !policy.reads_instruction;
    default:
      return true;
  }
}

/// The values of two protocols, by dotted name.
using ValuePairs = std::map<std::string, std::array<Json, 2>>;

void add_values(const std::string& name, const Json& value, std::size_t side, ValuePairs& pairs) {
  if (value.is_object()) {
    for (const auto& [key, member] : value.items()) {
      add_values(name.empty() ? key : fmt::format("{}.{}", name, key), member, side, pairs);
    }
  } else if (name == "env.tasks" && value.is_array()) {
    for (const Json& task : value) {
      const std::string limit =
          fmt::format("{}.{}_{}.max_steps", name, json_get<std::string>(task, "task_group", name),
                      json_get<std::int64_t>(task, "task_id", name));
      pairs[limit].at(side) = json_get_or(task, "max_steps", Json(), name);
    }
  } else {
    pairs[name].at(side) = value;
  }
}

}  // namespace

Json env_protocol(const EnvSpec& spec) {
  Json protocol{{"type", spec.type}, {"fps", spec.fps}, {"tasks", Json::array()}};
  for (const EnvTask& task : spec.tasks) {
    protocol["tasks"].push_back(
        {{"task_group", task.group}, {"task_id", task.id}, {"max_steps", task.max_steps}});
  }
  protocol.update(spec.protocol);
  return protocol;
}

std::vector<std::string_view> applicable_speedups(const PolicySpec& policy,
                                                  const Placement& placement) {
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < kSpeedupCount; ++i) {
    const auto speedup = static_cast<Speedup>(i);
    if (enabled(speedup) && can_apply(speedup, policy, placement)) {
      names.push_back(speedup_catalogue()[i].name);
    }
  }
  return names;
}

std::vector<ProtocolDifference> protocol_differences(const Json& first, const Json& second,
                                                     std::span<const std::string_view> ignored) {
  ValuePairs pairs;
  add_values("", first, 0, pairs);
  add_values("", second, 1, pairs);
  std::vector<ProtocolDifference> differences;
  for (const auto& [name, values] : pairs) {
    const auto covers = [&](std::string_view part) {
      return name.starts_with(part) && (name.size() == part.size() || name[part.size()] == '.');
    };
    // As text, so that a value equals what a file gives back for it.
    if (dump_json(values[0]) == dump_json(values[1]) || std::ranges::any_of(ignored, covers)) {
      continue;
    }
    differences.push_back({.name = name, .first = values[0], .second = values[1]});
  }
  std::ranges::stable_partition(differences, [](const ProtocolDifference& difference) {
    return !difference.name.starts_with("env.tasks.");
  });
  return differences;
}

}  // namespace sinew
