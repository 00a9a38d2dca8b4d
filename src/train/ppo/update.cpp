#include "train/ppo/update.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "device/ranges.h"
#include "parallel/world.h"

namespace sinew::ppo {

OptimizerOptions adam() { return {.type = "adam", .weight_decay = 0, .grad_clip_norm = 0}; }

Updater::Updater(const mlp::ActorCritic& policy, Networks& networks, Optimizer& optimizer,
                 Settings settings)
    : policy_(&policy),
      networks_(&networks),
      optimizer_(&optimizer),
      settings_(std::move(settings)),
      trained_(policy),
      result_(at::empty({trained_.size + kLossTerms}, trained_.all.front()->value.options())) {
  std::int64_t offset = 0;
  for (const Parameter* parameter : trained_.all) {
    gradients_.push_back(result_.narrow(0, offset, parameter->size()).view(parameter->shape));
    offset += parameter->size();
  }
}

std::vector<std::vector<std::int64_t>> Updater::own_minibatches(
    std::span<const std::int64_t> order) const {
  std::vector<std::int32_t> minibatch_of(order.size());
  auto drawn = order.begin();
  for (std::int32_t minibatch = 0; minibatch < settings_.num_mini_batches; ++minibatch) {
    for (std::int64_t i = 0; i < settings_.minibatch_size(); ++i)
      minibatch_of[*drawn++] = minibatch;
  }
  const Share share = Share::of_this_rank(settings_.num_envs);
  std::vector<std::vector<std::int64_t>> minibatches(settings_.num_mini_batches);
  for (std::int64_t t = 0; t < settings_.num_steps_per_env; ++t) {
    for (std::int64_t n = 0; n < share.count; ++n) {
      const std::int32_t minibatch = minibatch_of[(t * settings_.num_envs) + share.first + n];
      minibatches[minibatch].push_back((t * share.count) + n);
    }
  }
  return minibatches;
}

double Updater::adapted(double rate, double kl) const {
  constexpr double kFactor = 1.5;
  constexpr double kLowestRate = 1e-5;
  constexpr double kHighestRate = 1e-2;
  // The first minibatch meets an unchanged actor, and what rounding leaves of that says nothing.
  constexpr double kRounding = 1e-8;
  if (settings_.schedule != "adaptive") return rate;
  if (kl > 2 * settings_.desired_kl) return std::max(kLowestRate, rate / kFactor);
  if (kl < settings_.desired_kl / 2 && kl > kRounding)
    return std::min(kHighestRate, rate * kFactor);
  return rate;
}

double Updater::clip(std::span<const float> on_host, std::int64_t begin, std::int64_t end) const {
  constexpr double kClipEps = 1e-6;
  double squares = 0;
#pragma omp simd reduction(+ : squares)
  for (std::int64_t i = begin; i < end; ++i) squares += double{on_host[i]} * on_host[i];
  const double norm = std::sqrt(squares);
  const double factor = settings_.max_grad_norm / (norm + kClipEps);
  if (factor < 1) result_.slice(0, begin, end).mul_(factor);
  return norm;
}

std::map<std::string, double> Updater::update(const Rollout& rollout,
                                              std::span<const std::int64_t> order, double& rate) {
  const std::vector<std::vector<std::int64_t>> minibatches = own_minibatches(order);
  const std::int64_t steps = settings_.num_learning_epochs * settings_.num_mini_batches;
  std::array<double, kLossTerms> sums{};
  double norm_sum = 0;
  for (std::int64_t step = 0; step < steps; ++step) {
    networks_->differentiate(rollout, minibatches[step % settings_.num_mini_batches], result_);
    world().all_reduce(result_).wait();

    const ProfileRange range(phase::kOptimizer);
    const at::Tensor on_host = result_.cpu();
    const std::span values(on_host.const_data_ptr<float>(), on_host.numel());
    const double norm = std::hypot(clip(values, 0, trained_.actor_size),
                                   clip(values, trained_.actor_size, trained_.size));
    if (!std::isfinite(norm)) {
      fail(
          "PPO met NaN or infinity in a gradient, and stopped before using it; saved checkpoints "
          "are untouched. Lower --ppo.learning_rate or --ppo.reward_scale, and keep "
          "--policy.obs_normalization on.");
    }
    norm_sum += norm;
    for (int term = 0; term < kLossTerms; ++term) sums.at(term) += values[trained_.size + term];
    rate = adapted(rate, values[trained_.size + kKl]);
    for (std::size_t i = 0; i < gradients_.size(); ++i) {
      trained_.all[i]->value.mutable_grad() = gradients_[i];
    }
    optimizer_->update(rate, norm);
    networks_->refresh();
  }

  const auto mean = [&](double sum) { return sum / static_cast<double>(steps); };
  const at::Tensor deviation = policy_->deviation().detach().cpu();
  const double unit_entropy = std::log(2 * std::numbers::pi * std::numbers::e) / 2;
  const auto entropy = (deviation.log() + unit_entropy).sum().item<double>();
  return {{"loss", mean(sums[kSurrogateLoss] + (settings_.value_loss_coef * sums[kValueLoss])) -
                       (settings_.entropy_coef * entropy)},
          {"grad_norm", mean(norm_sum)},
          {"surrogate_loss", mean(sums[kSurrogateLoss])},
          {"value_loss", mean(sums[kValueLoss])},
          {"kl", mean(sums[kKl])},
          {"action_std", deviation.mean().item<double>()}};
}

}  // namespace sinew::ppo
