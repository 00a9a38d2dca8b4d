#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "policies/mlp/policy.h"
#include "train/ppo/rollout.h"

namespace sinew::ppo {

/// The values that follow the gradients in what `Networks::differentiate` fills.
enum LossTerm : std::uint8_t { kSurrogateLoss, kValueLoss, kKl, kLossTerms };

/// The policy's trained parameters in the order of their gradients: the deviation and the actor's,
/// and then the critic's.
struct TrainedParameters {
  explicit TrainedParameters(const mlp::ActorCritic& policy);

  std::vector<const Parameter*> all;
  std::int64_t actor_size = 0;
  std::int64_t size = 0;
};

/// All that PPO computes with the actor and the critic. The policy must outlive it.
class Networks {
 public:
  Networks() = default;
  Networks(const Networks&) = delete;
  Networks& operator=(const Networks&) = delete;
  virtual ~Networks() = default;

  /// Call it once the policy's weights or statistics have changed.
  virtual void refresh() {}

  /// Whether the threads of an `at::parallel_for` may call `act` together.
  [[nodiscard]] virtual bool acts_in_parallel() const { return false; }
  /// Writes the actor's `means` [n, A] for `observations` [n, O], and adds them to `actions`, which
  /// hold the exploration.
  virtual void act(const at::Tensor& observations, const at::Tensor& means,
                   const at::Tensor& actions) = 0;
  /// [n], for observations [n, O].
  virtual at::Tensor values(const at::Tensor& observations) = 0;

  /// This rank's part of a minibatch: `samples` are positions in the rollout's [T x N]. Fills
  /// `result` with their part of the gradients of the minibatch's mean loss, and then of the means
  /// of each `LossTerm`.
  virtual void differentiate(const Rollout& rollout, std::span<const std::int64_t> samples,
                             const at::Tensor& result) = 0;
};

/// ATen's operators under autograd, on any device.
std::unique_ptr<Networks> make_plain_networks(const mlp::ActorCritic& policy,
                                              const Settings& settings);
/// Those of `--opt.fused_mlp`. Their results do not depend on the number of threads.
std::unique_ptr<Networks> make_fused_networks(const mlp::ActorCritic& policy,
                                              const Settings& settings);
/// The fused ones where they apply.
std::unique_ptr<Networks> make_networks(const mlp::ActorCritic& policy, const Settings& settings);

}  // namespace sinew::ppo
