#pragma once

#include <cstdint>
#include <memory>

#include "train/hook.h"
#include "train/ppo/collector.h"
#include "train/ppo/update.h"
#include "train/trainee.h"

namespace sinew::ppo {

/// Proximal policy optimisation in any simulator. A step is one rollout and its update. The ranks
/// divide the simulations and share the minibatches, so their number changes only the rounding.
class Learner final : public Trainee {
 public:
  /// The policy must have been built for training. It and the simulator must outlive this object.
  Learner(mlp::ActorCritic& policy, const Simulator& simulator, const Settings& settings,
          std::int64_t total_steps, std::uint64_t seed);

  /// Fills the report's rate, figures and measurements, which are those of all ranks.
  void step(StepReport& report);

  void save_progress(const fs::path& folder) const override;
  [[nodiscard]] std::vector<Piece> simulation_pieces() const override {
    return collector_.pieces();
  }
  void load_state(const fs::path& folder) override;

 private:
  void absorb_observations(const Rollout& rollout);
  void report_episodes(StepReport& report);

  mlp::ActorCritic* policy_;
  Settings settings_;
  std::uint64_t seed_;
  std::unique_ptr<Networks> networks_;
  Collector collector_;
  Updater updater_;
  double rate_;
  bool has_warned_of_faults_ = false;
};

}  // namespace sinew::ppo
