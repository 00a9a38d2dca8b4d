#pragma once

#include <vector>

#include "base/speedups.h"
#include "policies/policy.h"
#include "policies/registry.h"

/// What commands tell the catalogue before slow work, so that a speed-up that was asked for by name
/// and cannot apply stops them there. See base/speedup_record.h.
namespace sinew {

struct EnvOptions;
struct TrainOptions;

/// For a command that trains nothing and reads no dataset. `plan` is null if no policy runs, and
/// `env` if no simulator does.
void rule_out_for_inference(const PolicyPlan* plan, const PolicyOptions& policy,
                            const EnvOptions* env);

/// The entries that may well apply only after a run's first step.
std::vector<Speedup> speedups_to_come(const TrainOptions& options);
/// `spec` is null until the policy has been planned.
void rule_out_for_training(const TrainOptions& options, const PolicySpec* spec);

}  // namespace sinew
