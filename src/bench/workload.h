#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/options.h"
#include "batch/batch.h"
#include "data/options.h"
#include "policies/registry.h"

namespace sinew {

/// Which policy to measure, and on what.
struct WorkloadOptions {
  PolicyOptions policy;
  DatasetOptions dataset;
  /// Empty means tabletop's for the tiny size, and LIBERO's otherwise.
  std::string shapes;
  std::optional<RenameMap> rename_map;
  std::int64_t batch_size = 1;
  std::uint64_t seed = 1000;

  void describe(Options& options);
};

struct Workload {
  std::unique_ptr<PolicyPlan> plan;
  /// With actions if it is for training.
  Batch batch;
  /// "libero", "tabletop", "checkpoint" or a dataset's path.
  std::string source;
};

/// A dataset's samples if one is named. Otherwise random ones, in a checkpoint's shapes or, for a
/// new policy, in a robot's.
Workload make_workload(const WorkloadOptions& options, PolicyUse use);

}  // namespace sinew
