#include "policies/mlp/policy.h"

#include <ATen/ATen.h>

#include <cmath>
#include <utility>

#include "device/transfer.h"
#include "policies/inputs.h"
#include "policies/policy_features.h"

namespace sinew::mlp {
namespace {

std::vector<std::int64_t> layer_sizes(std::int64_t inputs, std::vector<std::int64_t> hidden,
                                      std::int64_t outputs) {
  hidden.insert(hidden.begin(), inputs);
  hidden.push_back(outputs);
  return hidden;
}

const Parameter& declare_deviation(const Scope& scope, const Config& config, std::int64_t size) {
  const bool is_log = config.std_type == "log";
  return scope.declare(is_log ? "log_std_param" : "std_param", {size},
                       constant(is_log ? std::log(config.init_std) : config.init_std));
}

}  // namespace

Perceptron::Perceptron(const Scope& scope, const std::vector<std::int64_t>& sizes,
                       std::string activation, double output_gain)
    : activation_(std::move(activation)) {
  const std::int64_t count = std::ssize(sizes) - 1;
  for (std::int64_t i = 0; i < count; ++i) {
    const bool is_last = i + 1 == count;
    // PyTorch draws both weights and biases uniformly within 1 / sqrt(inputs).
    const Initializer draw =
        spread((is_last ? output_gain : 1) / std::sqrt(3 * static_cast<double>(sizes[i])));
    // In rsl_rl the activations have the odd numbers.
    linears_.emplace_back(scope / (2 * i), sizes[i], sizes[i + 1],
                          LinearOptions{.bias = true,
                                        .hidden = i > 0 && !is_last,
                                        .weight_initializer = draw,
                                        .bias_initializer = draw,
                                        .sensitive = true});
    const auto declared = scope.set().all().rbegin();
    layers_.push_back({.weight = &declared[1], .bias = &declared[0]});
  }
}

at::Tensor Perceptron::operator()(const at::Tensor& x) const {
  at::Tensor y = linears_.front()(x);
  for (std::size_t i = 1; i < linears_.size(); ++i) {
    if (activation_ == "tanh") {
      y = y.tanh();
    } else {
      y = activation_ == "elu" ? at::elu(y) : y.relu();
    }
    y = linears_[i](y);
  }
  return y;
}

ActorCritic::ActorCritic(PolicySpec spec, Config config, double action_low, double action_high)
    : spec_(std::move(spec)),
      config_(std::move(config)),
      action_low_(action_low),
      action_high_(action_high),
      deviation_(&declare_deviation(Scope(parameters_) / "actor" / "distribution", config_,
                                    spec_.action.value_count())),
      actor_(Scope(parameters_) / "actor" / "mlp",
             layer_sizes(interface().input_size(), config_.actor_hidden_dims,
                         spec_.action.value_count()),
             config_.activation, config_.actor_output_gain),
      critic_(Scope(parameters_) / "critic" / "mlp",
              layer_sizes(interface().input_size(), config_.critic_hidden_dims, 1),
              config_.activation, config_.critic_output_gain) {
  if (config_.obs_normalization) {
    moments_.emplace(Scope(parameters_) / "obs_normalizer", interface().input_size());
  }
}

Interface ActorCritic::interface() const {
  return {.inputs = spec_.inputs,
          .action_size = spec_.action.value_count(),
          .action_range = {action_low_, action_high_},
          .rename_map = spec_.rename_map};
}

at::Tensor ActorCritic::predict(const Batch& observations, std::span<Random> /*streams*/) {
  const at::NoGradGuard no_gradients;
  const Batch batch = renamed(observations, spec_.rename_map);
  std::vector<at::Tensor> parts;
  parts.reserve(spec_.inputs.size());
  for (const Feature& input : spec_.inputs) {
    parts.push_back(values_of(batch, input.name, input.shape).flatten(1));
  }
  const at::Tensor inputs = to_device(parts.size() == 1 ? parts.front() : at::cat(parts, 1),
                                      parameters_.placement().device);
  at::Tensor actions = actor_(normalized(inputs)).cpu();
  if (action_scale() != 1 || action_offset() != 0) {
    actions = actions.mul_(action_scale()).add_(action_offset());
  }
  return checked_actions(actions.unsqueeze(1));
}

at::Tensor ActorCritic::loss(const Batch& /*batch*/, std::span<Random> /*streams*/) {
  fail_usage("{}", kImitationRefusal);
}

at::Tensor ActorCritic::deviation() const {
  // rsl_rl's bounds.
  constexpr double kLeast = 1e-6;
  constexpr double kMost = 1e6;
  const at::Tensor& value = deviation_->value;
  return config_.std_type == "log" ? value.clamp(std::log(kLeast), std::log(kMost)).exp()
                                   : value.clamp(kLeast, kMost);
}

at::Tensor ActorCritic::observation_mean() const {
  if (moments_) return moments_->mean();
  return at::zeros({interface().input_size()}, deviation_->value.options());
}

at::Tensor ActorCritic::observation_scale() const {
  if (moments_) return moments_->divisor().reciprocal();
  return at::ones({interface().input_size()}, deviation_->value.options());
}

at::Tensor ActorCritic::normalized(const at::Tensor& observations) const {
  return moments_ ? (observations - moments_->mean()) / moments_->divisor() : observations;
}

void ActorCritic::absorb_moments(const at::Tensor& mean, const at::Tensor& variance,
                                 std::int64_t count) {
  if (moments_ && count > 0) moments_->absorb(mean, variance, count);
}

bool ActorCritic::has_moments() const {
  return moments_ && moments_->count().item<std::int64_t>() > 0;
}

WeightFile ActorCritic::weight_file() const { return WeightFile::of(parameters_); }

void ActorCritic::save_settings(const fs::path& folder, const fs::path& /*final_folder*/) const {
  config_.write(folder);
  interface().write(folder);
}

}  // namespace sinew::mlp
