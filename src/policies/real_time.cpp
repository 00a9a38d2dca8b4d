#include "policies/real_time.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "base/error.h"
#include "base/options.h"
#include "policies/policy.h"

namespace sinew {
namespace {

/// Rows before `delay` will be executed whatever is predicted, and those from `horizon` on are
/// free. The schedule says what becomes of the rows between.
double leftover_weight(const std::string& schedule, std::int64_t row, std::int64_t delay,
                       std::int64_t horizon) {
  if (row >= horizon) return 0;
  if (row < delay || schedule == "ONES") return 1;
  if (schedule == "ZEROS") return 0;
  const double share =
      static_cast<double>(horizon - row) / static_cast<double>(horizon - delay + 1);
  return schedule == "EXP" ? share * std::expm1(share) / (std::numbers::e - 1) : share;
}

std::vector<std::int64_t> row_counts(const Batch& batch, const char* name) {
  const at::Tensor& given = batch.at(name);
  if (given.dim() != 1 || given.size(0) != batch.size() ||
      !at::isIntegralType(given.scalar_type(), /*includeBool=*/false) ||
      given.lt(0).any().item<bool>()) {
    fail("\"{}\" must have the shape [{}], and hold whole numbers from 0 on.", name, batch.size());
  }
  const at::Tensor counts = given.to(at::kLong).contiguous();
  const auto* first = counts.const_data_ptr<std::int64_t>();
  return {first, first + batch.size()};
}

}  // namespace

void RealTimeConfig::describe(Options& options) {
  options.add("enabled", enabled, "continue the previous chunk, for a request that asks for it");
  options
      .add("prefix_attention_schedule", prefix_attention_schedule,
           "how the previous chunk's weight falls between the delay and the horizon")
      .one_of({"LINEAR", "EXP", "ONES", "ZEROS"});
  options.add("max_guidance_weight", max_guidance_weight, "limits the pull of the previous chunk")
      .above(0)
      .at_most(1e6);
  options.add("execution_horizon", execution_horizon, "rows of the previous chunk that count")
      .at_least(1);
  options.add("debug", debug, "kept for LeRobot; it changes nothing");
  options.add("debug_maxlen", debug_maxlen, "kept for LeRobot; it changes nothing").at_least(1);
}

bool asks_for_guidance(const Batch& batch, const PolicySpec& policy) {
  const bool asks = batch.contains(kLeftoverActions) || batch.contains(kLeftoverRows) ||
                    batch.contains(kInferenceDelay);
  if (asks && !policy.chunks_in_real_time) {
    fail(
        "The input asks for real-time chunking, which needs pi05 or smolvla with "
        "--policy.rtc_config.enabled=true. Leave out \"{}\", \"{}\" and \"{}\".",
        kLeftoverActions, kLeftoverRows, kInferenceDelay);
  }
  return asks;
}

Guidance Guidance::of(const Batch& batch, const PolicySpec& policy, const RealTimeConfig& config,
                      std::int64_t rows, const ModelActions& model_actions) {
  if (!asks_for_guidance(batch, policy)) return {};
  const std::vector<std::int64_t> leftover = row_counts(batch, kLeftoverRows);
  const std::vector<std::int64_t> delays = row_counts(batch, kInferenceDelay);
  std::vector<double> weights;
  for (std::int64_t i = 0; i < batch.size(); ++i) {
    if (leftover[i] > policy.chunk_size) {
      fail("\"{}\" is {} in sample {}, but a chunk has only {} rows.", kLeftoverRows, leftover[i],
           i, policy.chunk_size);
    }
    const std::int64_t horizon = std::min(config.execution_horizon, leftover[i]);
    for (std::int64_t row = 0; row < rows; ++row) {
      weights.push_back(leftover_weight(config.prefix_attention_schedule, row, delays[i], horizon));
    }
  }
  const at::Tensor by_row = at::tensor(weights).to(at::kFloat).view({batch.size(), rows, 1});
  // An ignored value can overflow when it is normalised, and 0 times infinity is not 0.
  const at::Tensor target =
      model_actions(kLeftoverActions).narrow(1, 0, rows).masked_fill(by_row == 0, 0);
  return {.target = target, .weights = by_row, .max_strength = config.max_guidance_weight};
}

Guidance Guidance::with(const at::Tensor& other_target, const at::Tensor& other_weights) const {
  return {.target = other_target, .weights = other_weights, .max_strength = max_strength};
}

// The paper passes the error back through the model. LeRobot takes the velocity for a constant, so
// its Jacobian is the identity, and matching it needs no backward pass.
at::Tensor Guidance::steer(const at::Tensor& velocity, const at::Tensor& x, std::int64_t step,
                           std::int64_t steps) const {
  if (!target.defined()) return velocity;
  const double done = static_cast<double>(step) / static_cast<double>(steps);
  const double time = 1 - done;
  const double strength =
      step == 0 ? max_strength
                : std::min(((time * time) + (done * done)) / (time * done), max_strength);
  const at::Tensor expected_end = x - (time * velocity);
  return velocity - (strength * ((target - expected_end) * weights));
}

}  // namespace sinew
