#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "cli/training_setup.h"
#include "device/rehearsal.h"
#include "parallel/division.h"
#include "train/memory_estimate.h"

namespace sinew {

/// The choices that change a run's memory, and neither its model nor its updates.
struct StepChoice {
  BatchDivision division;
  ParallelMode mode = ParallelMode::kDdp;
  /// Of recomputed blocks; 0 for none.
  std::int64_t stride = 0;
};

/// A run's policy with no weights in it, which tells what the run would take under any
/// `StepChoice`. It is a `Rehearsal`, so there is one at a time, and no real work beside it.
class MemoryModel {
 public:
  /// `policy` and `precision` stand in for the run's own. `steps` are those still to do.
  MemoryModel(const TrainingSetup& setup, const PolicyOptions& policy,
              std::optional<Precision> precision, std::int64_t steps);

  [[nodiscard]] const Placement& placement() const { return placement_; }
  /// Without activations, which costs no rehearsal.
  [[nodiscard]] MemoryEstimate lower_bound(const StepChoice& choice) const;
  MemoryEstimate estimate(const StepChoice& choice);

 private:
  [[nodiscard]] HeldBytes held(ParallelMode mode, std::int64_t ranks) const;
  [[nodiscard]] StepSetting setting(const StepChoice& choice) const;
  const PassTrace& trace(std::int64_t batch_size, std::int64_t stride);
  void build();
  void add_host_parts(const PassTrace& trace, const StepChoice& choice,
                      MemoryEstimate& estimate) const;

  const TrainingSetup* setup_;
  std::int64_t steps_;
  std::int64_t program_bytes_;
  std::unique_ptr<PolicyPlan> plan_;
  ParameterSet* parameters_;
  Placement placement_;
  std::optional<Rehearsal> rehearsal_;
  std::unique_ptr<Policy> policy_;
  /// What the hollow weights take, and what the first pass added for good.
  std::int64_t loaded_bytes_ = 0;
  std::int64_t lasting_bytes_ = 0;
  Rehearsal::Cached cached_;
  std::map<std::pair<std::int64_t, std::int64_t>, PassTrace> traces_;
};

}  // namespace sinew
