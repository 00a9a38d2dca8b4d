#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "envs/vector_env.h"
#include "parallel/sharding.h"
#include "train/ppo/networks.h"

namespace sinew::ppo {

/// This rank's simulations, and the rollout that it fills from them. On the CPU they are in groups,
/// each of which one thread takes through all its steps without waiting for the others.
class Collector {
 public:
  /// The simulator, the policy and the networks must outlive it.
  Collector(const Simulator& simulator, const mlp::ActorCritic& policy, Networks& networks,
            const Settings& settings, std::uint64_t seed);

  static Rollout::Sizes rollout_sizes(const EnvSpec& spec, const Settings& settings);

  /// Goes on from where the simulations are. The exploration of each is a function of the seed,
  /// `round` and its number. The rollout has no advantages yet, and is reused by the next call.
  Rollout& collect(std::uint64_t round);
  /// Those of all ranks, which all call this.
  EpisodeSums take_episode_sums();

  /// Copies of this rank's rows of the simulations' state.
  [[nodiscard]] std::vector<Piece> pieces() const;
  /// From a file of all ranks' pieces, however many there were.
  void restore(const fs::path& path);

 private:
  /// A group's rows of the rollout at one step.
  struct StepRows {
    at::Tensor observations;
    at::Tensor means;
    at::Tensor actions;
    Transition result;
  };

  struct Group {
    /// Within the run.
    Share share;
    std::unique_ptr<VectorEnv> env;
    std::vector<StepRows> steps;
  };

  void add_group(const Simulator& simulator, const Share& share);
  /// Writes the scaled noise of some of this rank's simulations into host memory, [T, N, A].
  void explore(const at::Tensor& actions, const at::Tensor& deviation, std::uint64_t round,
               const Share& share) const;
  void play(const Group& group) const;

  const mlp::ActorCritic* policy_;
  Networks* networks_;
  std::int64_t simulations_;
  std::uint64_t seed_;
  Share share_;
  Rollout rollout_;
  std::vector<Group> groups_;
};

}  // namespace sinew::ppo
