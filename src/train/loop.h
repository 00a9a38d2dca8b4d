#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "train/hook.h"
#include "train/learner.h"

namespace sinew {

/// Steps the learner to its last step, or until SIGINT or SIGTERM. Each step takes
/// `batches_per_step` batches from `next_batch`. Returns whether it reached the end.
bool run_training(Learner& learner, const std::function<Batch()>& next_batch,
                  std::int64_t batches_per_step, std::span<const std::unique_ptr<Hook>> hooks);

/// The same for any other method, whose `step` advances the trainee and fills the report's rate,
/// figures and measurements. The figures include `loss`, `data_s` and `update_s`.
bool run_training(const Trainee& trainee, const std::function<void(StepReport&)>& step,
                  std::span<const std::unique_ptr<Hook>> hooks);

}  // namespace sinew
