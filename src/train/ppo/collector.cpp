#include "train/ppo/collector.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "formats/safetensors.h"
#include "parallel/world.h"

namespace sinew::ppo {
namespace {

/// At least one for each thread, and none with more simulations than fit a core's cache.
std::int64_t group_count(std::int64_t simulations) {
  constexpr std::int64_t kLargestGroup = 512;
  const std::int64_t threads = at::get_num_threads();
  return std::min(simulations, threads * (1 + ((simulations - 1) / (threads * kLargestGroup))));
}

}  // namespace

Rollout::Sizes Collector::rollout_sizes(const EnvSpec& spec, const Settings& settings) {
  Rollout::Sizes sizes{.steps = settings.num_steps_per_env,
                       .simulations = Share::of_this_rank(settings.num_envs).count,
                       .action = spec.action.value_count()};
  for (const Feature& feature : vector_observations(spec))
    sizes.observation += feature.value_count();
  return sizes;
}

Collector::Collector(const Simulator& simulator, const mlp::ActorCritic& policy, Networks& networks,
                     const Settings& settings, std::uint64_t seed)
    : policy_(&policy),
      networks_(&networks),
      simulations_(settings.num_envs),
      seed_(seed),
      share_(Share::of_this_rank(simulations_)),
      rollout_(Rollout::allocate(rollout_sizes(simulator.spec(), settings),
                                 policy.deviation_parameter().value.device())) {
  const std::int64_t groups = networks.acts_in_parallel() ? group_count(share_.count) : 1;
  for (std::int64_t i = 0; i < groups; ++i) {
    const std::int64_t first = share_.count * i / groups;
    add_group(simulator,
              {.first = share_.first + first, .count = (share_.count * (i + 1) / groups) - first});
  }
}

void Collector::add_group(const Simulator& simulator, const Share& share) {
  Group group{.share = share,
              .env = simulator.make_vector_env({.first = share.first,
                                                .count = share.count,
                                                .seed = seed_,
                                                .device = rollout_.actions.device()})};
  const auto rows = [&](const at::Tensor& all, std::int64_t step) {
    return all[step].narrow(0, share.first - share_.first, share.count);
  };
  for (std::int64_t t = 0; t < rollout_.actions.size(0); ++t) {
    group.steps.push_back({.observations = rows(rollout_.observations, t),
                           .means = rows(rollout_.means, t),
                           .actions = rows(rollout_.actions, t),
                           .result = {.observations = rows(rollout_.observations, t + 1),
                                      .rewards = rows(rollout_.rewards, t),
                                      .ended = rows(rollout_.ended, t),
                                      .truncated = rows(rollout_.truncated, t)}});
  }
  groups_.push_back(std::move(group));
}

void Collector::explore(const at::Tensor& actions, const at::Tensor& deviation, std::uint64_t round,
                        const Share& share) const {
  auto noise = actions.accessor<float, 3>();
  const auto scale = deviation.accessor<float, 1>();
  std::vector<float> draws(noise.size(0) * noise.size(2));
  for (std::int64_t number = share.first; number < share.first + share.count; ++number) {
    Random(seed_, "exploration", round, number).fill_normal(draws);
    const float* draw = draws.data();
    for (std::int64_t t = 0; t < noise.size(0); ++t) {
      auto row = noise[t][number - share_.first];
      for (std::int64_t a = 0; a < row.size(0); ++a) row[a] = scale[a] * *draw++;
    }
  }
}

void Collector::play(const Group& group) const {
  const double offset = policy_->action_offset();
  const double scale = policy_->action_scale();
  group.env->observe(group.steps.front().observations);
  for (const StepRows& step : group.steps) {
    networks_->act(step.observations, step.means, step.actions);
    group.env->step(offset == 0 && scale == 1 ? step.actions : (step.actions * scale).add_(offset),
                    step.result);
  }
}

Rollout& Collector::collect(std::uint64_t round) {
  rollout_.deviation = policy_->deviation().detach().clone();
  if (groups_.size() > 1) {
    at::parallel_for(0, std::ssize(groups_), 1, [&](std::int64_t begin, std::int64_t end) {
      for (const Group& group : std::span(groups_).subspan(begin, end - begin)) {
        explore(rollout_.actions, rollout_.deviation, round, group.share);
        play(group);
      }
    });
  } else {
    const at::Tensor noise = at::empty(rollout_.actions.sizes());
    const at::Tensor deviation = rollout_.deviation.cpu();
    at::parallel_for(0, share_.count, 1, [&](std::int64_t begin, std::int64_t end) {
      explore(noise, deviation, round, {.first = share_.first + begin, .count = end - begin});
    });
    rollout_.actions.copy_(noise);
    play(groups_.front());
  }
  rollout_.values = networks_->values(rollout_.observations.flatten(0, 1)).view({-1, share_.count});
  return rollout_;
}

EpisodeSums Collector::take_episode_sums() {
  EpisodeSums sums;
  for (const Group& group : groups_) {
    for (const auto& [name, value] : group.env->take_episode_sums()) sums[name] += value;
  }
  std::vector<double> values;
  for (const auto& [name, value] : sums) values.push_back(value);
  world().all_reduce(at::from_blob(values.data(), {std::ssize(values)}, at::kDouble)).wait();
  auto total = values.begin();
  for (auto& [name, value] : sums) value = *total++;
  return sums;
}

std::vector<Piece> Collector::pieces() const {
  std::map<std::string, std::vector<at::Tensor>> parts;
  for (const Group& group : groups_) {
    for (const auto& [name, rows] : group.env->state()) parts[name].push_back(rows);
  }
  std::vector<Piece> pieces;
  for (const auto& [name, of_groups] : parts) {
    const at::Tensor rows = at::cat(of_groups);
    Shape shape = rows.sizes().vec();
    shape.front() = simulations_;
    pieces.push_back({.name = name,
                      .shape = shape,
                      .begin = share_.first * rows[0].numel(),
                      .values = rows.view(-1),
                      .is_replicated = false});
  }
  return pieces;
}

void Collector::restore(const fs::path& path) {
  const SafetensorsFile file(path);
  for (const Group& group : groups_) {
    NamedTensors state = group.env->state();
    for (auto& [name, rows] : state) {
      Shape shape = rows.sizes().vec();
      shape.front() = simulations_;
      const auto saved = file.entries().find(name);
      if (file.entries().size() != state.size() || saved == file.entries().end() ||
          saved->second.shape != shape) {
        fail(
            "{} holds other simulations than this run has. Keep --ppo.num_envs and --env.* when "
            "resuming, or start a new run from those weights with --policy.path.",
            path);
      }
      rows = rows.contiguous();
      file.read_part(name, shape, group.share.first * rows[0].numel(), rows.view(-1));
    }
    group.env->restore(state);
  }
}

}  // namespace sinew::ppo
