// The loss of networks.cpp with its derivatives written out, around `kernels::FusedMlp`.

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>

#include "device/ranges.h"
#include "kernels/fast_path.h"
#include "kernels/fused_mlp.h"
#include "train/ppo/networks.h"

namespace sinew::ppo {
namespace {

using kernels::FusedMlp;
using Positions = std::span<const std::int64_t>;

FusedMlp fuse(const mlp::Perceptron& network, const std::string& activation) {
  using enum kernels::simd::MlpActivation;
  std::vector<FusedMlp::Layer> layers;
  for (const auto& [weight, bias] : network.layers()) {
    layers.push_back({.weight = weight->value, .bias = bias->value});
  }
  if (activation == "tanh") return {layers, kTanh};
  return {layers, activation == "elu" ? kElu : kRelu};
}

std::span<float> floats_of(const at::Tensor& tensor) {
  return {tensor.mutable_data_ptr<float>(), static_cast<std::size_t>(tensor.numel())};
}

/// One network, with a pass for each thread and sums for each stretch of a minibatch.
struct Network {
  /// Stretches depend on the samples alone and are added in order, whatever the threads.
  static constexpr std::int64_t kShortestStretch = 256;
  static constexpr std::int64_t kMostStretches = 32;

  /// After its gradients, a stretch sums `extras` further values.
  Network(FusedMlp fused, std::int64_t extras)
      : mlp(std::move(fused)),
        sums(at::empty({kMostStretches, (mlp.sums_size() + extras + 15) / 16 * 16})) {
    for (int thread = 0; thread < at::get_num_threads(); ++thread) passes.emplace_back(mlp);
  }
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network() = default;

  [[nodiscard]] const FusedMlp::Pass& pass() const { return passes.at(at::get_thread_num()); }
  [[nodiscard]] std::span<float> stretch(std::int64_t index) const {
    return floats_of(sums).subspan(index * sums.size(1), sums.size(1));
  }

  /// Adds up the stretches, writes the gradients, and returns the extras.
  [[nodiscard]] const float* total(std::int64_t stretches, std::span<float> gradients) const {
    float* all = stretch(0).data();
    kernels::simd::mlp_loops()->add_rows({stretches - 1, sums.size(1)},
                                         {all + sums.size(1), sums.size(1)}, all);
    mlp.unpack(all, gradients);
    return all + mlp.sums_size();
  }

  FusedMlp mlp;
  at::Tensor sums;
  std::vector<FusedMlp::Pass> passes;
};

/// What a minibatch's samples have in common: the actor's deviation then and now.
struct Deviations {
  Deviations(std::span<const float> then, std::span<const float> now) {
    for (std::size_t a = 0; a < now.size(); ++a) {
      old_inverse.push_back(1 / then[a]);
      inverse.push_back(1 / now[a]);
      const float narrowing = then[a] / now[a];
      log_ratio += std::log(narrowing);
      kl += (((narrowing * narrowing) - 1) / 2) - std::log(narrowing);
    }
  }

  std::vector<float> old_inverse;
  std::vector<float> inverse;
  /// Their parts of each sample's.
  float log_ratio = 0;
  float kl = 0;
};

class FusedNetworks final : public Networks {
 public:
  FusedNetworks(const mlp::ActorCritic& policy, Settings settings)
      : policy_(&policy),
        settings_(std::move(settings)),
        trained_(policy),
        action_size_(policy.deviation_parameter().size()),
        weight_(1 / static_cast<float>(settings_.minibatch_size())),
        actor_(fuse(policy.actor(), policy.config().activation), kLossTerms + action_size_),
        critic_(fuse(policy.critic(), policy.config().activation), kLossTerms) {
    read_statistics();
  }

  void refresh() override {
    actor_.mlp.refresh();
    critic_.mlp.refresh();
    if (policy_->config().obs_normalization) read_statistics();
  }

  [[nodiscard]] bool acts_in_parallel() const override { return true; }

  void act(const at::Tensor& observations, const at::Tensor& means,
           const at::Tensor& actions) override {
    auto* mean = means.mutable_data_ptr<float>();
    auto* action = actions.mutable_data_ptr<float>();
    for (std::int64_t first = 0; first < means.size(0); first += FusedMlp::kBlockRows) {
      const std::int64_t rows = std::min(FusedMlp::kBlockRows, means.size(0) - first);
      const auto outputs = forward(actor_, observations, rows, [&](auto i) { return first + i; });
      for (std::int64_t i = 0; i < rows; ++i) {
        for (std::int64_t a = 0; a < action_size_; ++a) *action++ += *mean++ = outputs[i][a];
      }
    }
  }

  at::Tensor values(const at::Tensor& observations) override {
    constexpr std::int64_t kRows = FusedMlp::kBlockRows;
    at::Tensor all = at::empty({observations.size(0)});
    auto* value = all.mutable_data_ptr<float>();
    kernels::for_each_in_turn(
        (all.size(0) + kRows - 1) / kRows, at::get_num_threads(), [&](std::int64_t block) {
          const std::int64_t first = block * kRows;
          const std::int64_t rows = std::min(kRows, all.size(0) - first);
          const auto outputs =
              forward(critic_, observations, rows, [&](auto i) { return first + i; });
          for (std::int64_t i = 0; i < rows; ++i) value[first + i] = outputs[i][0];
        });
    return all;
  }

  void differentiate(const Rollout& rollout, Positions samples, const at::Tensor& result) override {
    const ProfileRange range(phase::kBackward);
    const OperatorRange named("sinew::fused_mlp", {&result});
    const at::NoGradGuard no_gradients;
    const Deviations deviations(floats_of(rollout.deviation), floats_of(policy_->deviation()));
    const std::int64_t size = std::ssize(samples);
    const std::int64_t stretches =
        std::clamp<std::int64_t>(size / Network::kShortestStretch, 1, Network::kMostStretches);
    kernels::for_each_in_turn(2 * stretches, at::get_num_threads(), [&](std::int64_t task) {
      const bool is_actor = task < stretches;
      const std::int64_t stretch = task % stretches;
      const std::span<float> sums = (is_actor ? actor_ : critic_).stretch(stretch);
      std::ranges::fill(sums, 0);
      const std::int64_t end = size * (stretch + 1) / stretches;
      for (std::int64_t i = size * stretch / stretches; i < end; i += FusedMlp::kBlockRows) {
        const Positions block = samples.subspan(i, std::min(FusedMlp::kBlockRows, end - i));
        if (is_actor) {
          add_actor_block(rollout, block, deviations, sums.data());
        } else {
          add_critic_block(rollout, block, sums.data());
        }
      }
    });

    const std::span<float> all = floats_of(result);
    const float* of_actor = actor_.total(stretches, all.subspan(action_size_));
    const float* of_critic = critic_.total(stretches, all.subspan(trained_.actor_size));
    for (int term = 0; term < kLossTerms; ++term) {
      all[trained_.size + term] = weight_ * (of_actor[term] + of_critic[term]);
    }
    const float bonus =
        static_cast<float>(settings_.entropy_coef) * weight_ * static_cast<float>(size);
    const bool is_log = policy_->config().std_type == "log";
    for (std::int64_t a = 0; a < action_size_; ++a) {
      all[a] = (of_actor[kLossTerms + a] - bonus) * (is_log ? 1 : deviations.inverse[a]);
    }
  }

 private:
  void read_statistics() {
    observation_mean_ = policy_->observation_mean().contiguous();
    observation_scale_ = policy_->observation_scale().contiguous();
  }

  /// Runs the observations at `position(0)` to `position(rows - 1)`.
  template <class Position>
  [[nodiscard]] kernels::simd::Output forward(const Network& network,
                                              const at::Tensor& observations, std::int64_t rows,
                                              const Position& position) const {
    const FusedMlp::Pass& pass = network.pass();
    const std::int64_t width = observation_mean_.numel();
    const auto* all = observations.const_data_ptr<float>();
    const auto* mean = observation_mean_.const_data_ptr<float>();
    const auto* scale = observation_scale_.const_data_ptr<float>();
    for (std::int64_t i = 0; i < rows; ++i) {
      const float* from = all + (position(i) * width);
      float* to = pass.inputs()[i];
#pragma omp simd
      for (std::int64_t k = 0; k < width; ++k) to[k] = (from[k] - mean[k]) * scale[k];
    }
    return pass.forward(rows);
  }

  /// The extras are the loss's terms, and then the gradient of the deviation's logarithm.
  void add_actor_block(const Rollout& rollout, Positions block, const Deviations& deviations,
                       float* sums) const {
    const std::int64_t rows = std::ssize(block);
    const auto means =
        forward(actor_, rollout.observations, rows, [&](auto i) { return block[i]; });
    const kernels::simd::Input actions{rollout.actions.const_data_ptr<float>(), action_size_};
    const kernels::simd::Input old_means{rollout.means.const_data_ptr<float>(), action_size_};
    const auto* advantages = rollout.advantages.const_data_ptr<float>();
    const auto clip = static_cast<float>(settings_.clip_param);
    float* extras = sums + actor_.mlp.sums_size();
    float surrogate = 0;
    float kl = 0;
    for (std::int64_t i = 0; i < rows; ++i) {
      float* row = means[i];
      float log_ratio = deviations.log_ratio;
      kl += deviations.kl;
      for (std::int64_t a = 0; a < action_size_; ++a) {
        const float action = actions[block[i]][a];
        const float old_mean = old_means[block[i]][a];
        const float old_error = (action - old_mean) * deviations.old_inverse[a];
        const float error = (action - row[a]) * deviations.inverse[a];
        const float shift = (row[a] - old_mean) * deviations.inverse[a];
        log_ratio += ((old_error * old_error) - (error * error)) / 2;
        kl += shift * shift / 2;
        row[a] = error;
      }
      const float ratio = std::exp(log_ratio);
      const float free = -advantages[block[i]] * ratio;
      const float clipped = -advantages[block[i]] * std::clamp(ratio, 1 - clip, 1 + clip);
      surrogate += std::max(free, clipped);
      const float by_log_ratio = clipped > free ? 0 : free * weight_;
      for (std::int64_t a = 0; a < action_size_; ++a) {
        extras[kLossTerms + a] += by_log_ratio * ((row[a] * row[a]) - 1);
        row[a] *= by_log_ratio * deviations.inverse[a];
      }
    }
    extras[kSurrogateLoss] += surrogate;
    extras[kKl] += kl;
    actor_.pass().backward(rows, sums);
  }

  void add_critic_block(const Rollout& rollout, Positions block, float* sums) const {
    const std::int64_t rows = std::ssize(block);
    const auto values =
        forward(critic_, rollout.observations, rows, [&](auto i) { return block[i]; });
    const auto* old_values = rollout.values.const_data_ptr<float>();
    const auto* returns = rollout.returns.const_data_ptr<float>();
    const auto clip = static_cast<float>(settings_.clip_param);
    const float slope = 2 * static_cast<float>(settings_.value_loss_coef) * weight_;
    float loss = 0;
    for (std::int64_t i = 0; i < rows; ++i) {
      float& value = values[i][0];
      const float old_value = old_values[block[i]];
      const float clipped = settings_.use_clipped_value_loss
                                ? std::clamp(value, old_value - clip, old_value + clip)
                                : value;
      const float error = value - returns[block[i]];
      const float clipped_error = clipped - returns[block[i]];
      const bool is_held = std::abs(clipped_error) > std::abs(error);
      loss += is_held ? clipped_error * clipped_error : error * error;
      value = is_held ? 0 : slope * error;
    }
    sums[critic_.mlp.sums_size() + kValueLoss] += loss;
    critic_.pass().backward(rows, sums);
  }

  const mlp::ActorCritic* policy_;
  Settings settings_;
  TrainedParameters trained_;
  std::int64_t action_size_;
  /// Of one sample in a minibatch's mean.
  float weight_;
  Network actor_;
  Network critic_;
  at::Tensor observation_mean_;
  at::Tensor observation_scale_;
};

}  // namespace

std::unique_ptr<Networks> make_fused_networks(const mlp::ActorCritic& policy,
                                              const Settings& settings) {
  return std::make_unique<FusedNetworks>(policy, settings);
}

}  // namespace sinew::ppo
