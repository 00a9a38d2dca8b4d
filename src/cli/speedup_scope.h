#pragma once

#include "policies/policy.h"
#include "policies/registry.h"

/// What commands tell the catalogue before slow work, so that a speed-up that was asked for by name
/// and cannot apply stops them there. See base/speedup_record.h.
namespace sinew {

struct DatasetInfo;
struct EnvOptions;
struct TrainOptions;

/// For a command that trains nothing and reads no dataset. `plan` is null if no policy runs, and
/// `env` if no simulator does.
void rule_out_for_inference(const PolicyPlan* plan, const PolicyOptions& policy,
                            const EnvOptions* env);

/// `spec` is null until the policy has been planned.
void rule_out_for_training(const TrainOptions& options, const PolicySpec* spec);
/// The first batches of a mixture need not have a sample of the dataset that lacks a camera.
void excuse_for_mixture(const DatasetInfo& info);
/// Whether an entry was asked for that a training step has not used, so that only rollouts can.
bool awaits_rollouts();

}  // namespace sinew
