#include "train/ppo/networks.h"

#include <ATen/ATen.h>
#include <torch/csrc/autograd/autograd.h>

#include "base/speedups.h"
#include "device/ranges.h"
#include "kernels/simd/mlp_loops.h"

namespace sinew::ppo {
namespace {

class PlainNetworks final : public Networks {
 public:
  PlainNetworks(const mlp::ActorCritic& policy, Settings settings)
      : policy_(&policy), settings_(std::move(settings)) {
    for (const Parameter* parameter : TrainedParameters(policy).all) {
      weights_.push_back(parameter->value);
    }
  }

  void act(const at::Tensor& observations, const at::Tensor& means,
           const at::Tensor& actions) override {
    const at::NoGradGuard no_gradients;
    actions.add_(means.copy_(policy_->actor()(policy_->normalized(observations))));
  }

  at::Tensor values(const at::Tensor& observations) override {
    const at::NoGradGuard no_gradients;
    std::vector<at::Tensor> parts;
    for (const at::Tensor& part : observations.split(settings_.minibatch_size())) {
      parts.push_back(policy_->critic()(policy_->normalized(part)).view(-1));
    }
    return at::cat(parts);
  }

  void differentiate(const Rollout& rollout, std::span<const std::int64_t> samples,
                     const at::Tensor& result) override {
    if (samples.empty()) {
      result.zero_();
      return;
    }
    const at::Tensor chosen = at::tensor(at::IntArrayRef(samples.data(), samples.size()));
    const auto [loss, terms] = measure(rollout, chosen.to(result.device()));
    const ProfileRange range(phase::kBackward);
    std::vector<at::Tensor> parts = torch::autograd::grad({loss}, weights_);
    for (at::Tensor& part : parts) part = part.reshape(-1);
    parts.push_back(terms.detach());
    result.copy_(at::cat(parts));
  }

 private:
  /// The loss (Schulman et al., 2017) and its terms.
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> measure(const Rollout& rollout,
                                                          const at::Tensor& samples) const {
    const ProfileRange range(phase::kForward);
    const auto take = [&](const at::Tensor& all) {
      return all.flatten(0, 1).index_select(0, samples);
    };
    const double clip = settings_.clip_param;
    const at::Tensor observations = policy_->normalized(take(rollout.observations));
    const at::Tensor actions = take(rollout.actions);
    const at::Tensor old_means = take(rollout.means);
    const at::Tensor advantages = take(rollout.advantages);
    const at::Tensor returns = take(rollout.returns);

    const at::Tensor means = policy_->actor()(observations);
    const at::Tensor deviation = policy_->deviation();
    const at::Tensor narrowing = rollout.deviation / deviation;
    const at::Tensor old_error = ((actions - old_means) / rollout.deviation).square();
    const at::Tensor error = ((actions - means) / deviation).square();
    const at::Tensor ratio = ((old_error - error) / 2 + narrowing.log()).sum(1).exp();
    const at::Tensor surrogate =
        at::maximum(-advantages * ratio, -advantages * ratio.clamp(1 - clip, 1 + clip));
    const at::Tensor shift = ((means - old_means) / deviation).square();
    const at::Tensor kl = (((narrowing.square() - 1) / 2) - narrowing.log() + shift / 2).sum(1);

    const at::Tensor values = policy_->critic()(observations).view(-1);
    at::Tensor value_loss = (values - returns).square();
    if (settings_.use_clipped_value_loss) {
      const at::Tensor old_values = take(rollout.values);
      const at::Tensor clipped = old_values + (values - old_values).clamp(-clip, clip);
      value_loss = at::maximum(value_loss, (clipped - returns).square());
    }

    const at::Tensor loss = surrogate + (settings_.value_loss_coef * value_loss) -
                            (settings_.entropy_coef * deviation.log().sum());
    const std::int64_t size = settings_.minibatch_size();
    return {loss.sum() / size, at::stack({surrogate, value_loss, kl}).sum(1) / size};
  }

  const mlp::ActorCritic* policy_;
  Settings settings_;
  std::vector<at::Tensor> weights_;
};

}  // namespace

TrainedParameters::TrainedParameters(const mlp::ActorCritic& policy)
    : all{&policy.deviation_parameter()}, size(all.front()->size()) {
  for (const mlp::Perceptron* network : {&policy.actor(), &policy.critic()}) {
    actor_size = size;
    for (const auto& [weight, bias] : network->layers()) {
      all.insert(all.end(), {weight, bias});
      size += weight->size() + bias->size();
    }
  }
}

std::unique_ptr<Networks> make_plain_networks(const mlp::ActorCritic& policy,
                                              const Settings& settings) {
  return std::make_unique<PlainNetworks>(policy, settings);
}

std::unique_ptr<Networks> make_networks(const mlp::ActorCritic& policy, const Settings& settings) {
  // Larger ones leave the cache, and their gradients' many partial sums would fill the memory.
  constexpr std::int64_t kMostFusedWeights = 500'000;
  const bool is_small = TrainedParameters(policy).size <= kMostFusedWeights;
  const bool is_fused =
      policy.deviation_parameter().value.is_cpu() &&
      applies(Speedup::kFusedMlp, is_small && kernels::simd::mlp_loops() != nullptr,
              is_small ? "this build lacks Highway" : "the networks are too large for the cache");
  return is_fused ? make_fused_networks(policy, settings) : make_plain_networks(policy, settings);
}

}  // namespace sinew::ppo
