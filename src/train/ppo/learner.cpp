#include "train/ppo/learner.h"

#include <ATen/ATen.h>

#include "base/log.h"
#include "base/progress.h"
#include "base/versioned.h"
#include "device/ranges.h"

namespace sinew::ppo {
namespace {

constexpr const char* kRateFile = "ppo.json";
constexpr int kRateFileVersion = 1;

}  // namespace

Learner::Learner(mlp::ActorCritic& policy, const Simulator& simulator, const Settings& settings,
                 std::int64_t total_steps, std::uint64_t seed)
    : Trainee(policy, adam(), total_steps, GradientSums::kOwn),
      policy_(&policy),
      settings_(settings),
      seed_(seed),
      networks_(make_networks(policy, settings)),
      collector_(simulator, policy, *networks_, settings, seed),
      updater_(policy, *networks_, optimizer(), settings),
      rate_(settings.learning_rate) {}

void Learner::absorb_observations(const Rollout& rollout) {
  const Moments moments = moments_over_ranks(rollout.observations.slice(0, 0, -1).flatten(0, 1));
  policy_->absorb_moments(moments.mean, moments.variance, moments.count);
}

void Learner::step(StepReport& report) {
  const Stopwatch clock;
  const bool normalizes = policy_->config().obs_normalization;
  const std::int64_t done = position().step;
  Rollout* rollout = nullptr;
  {
    const ProfileRange range(phase::kData);
    // A rollout that only measures, so that the first update does not see raw observations.
    if (normalizes && !policy_->has_moments()) absorb_observations(collector_.collect(0));
    networks_->refresh();
    rollout = &collector_.collect(done + 1);
    estimate_advantages(*rollout, settings_);
  }
  const double data_s = clock.seconds();

  if (settings_.schedule != "adaptive") rate_ = settings_.learning_rate;
  if (settings_.schedule == "linear") {
    rate_ *= 1 - (static_cast<double>(done) / static_cast<double>(total_steps()));
  }
  announce_update();
  const auto order = Random(seed_, "minibatches", done).permutation(settings_.rollout_size());
  report.figures = updater_.update(*rollout, order, rate_);
  if (normalizes) absorb_observations(*rollout);
  confirm_update(at::zeros({}, at::TensorOptions(device()).dtype(at::kBool)));
  count_step(settings_.rollout_size());

  report.lr = rate_;
  report.figures["step_reward"] =
      moments_over_ranks(rollout->rewards.view({-1, 1})).mean.item<double>();
  report_episodes(report);
  report.figures["data_s"] = data_s;
  report.figures["update_s"] = clock.seconds() - data_s;
}

void Learner::report_episodes(StepReport& report) {
  EpisodeSums sums = collector_.take_episode_sums();
  const double episodes = sums.extract("episodes").mapped();
  if (const double faults = sums.extract("faults").mapped(); faults > 0) {
    report.measurements["faults"] = faults;
    if (!std::exchange(has_warned_of_faults_, true)) {
      log::warn(
          "{} simulations broke down or met NaN, and were reset. Training goes on without those "
          "states, and metrics.jsonl counts them as `faults`.",
          faults);
    }
  }
  if (episodes == 0) return;
  for (const auto& [name, sum] : sums) report.figures[name] = sum / episodes;
}

void Learner::save_progress(const fs::path& folder) const {
  write_json(folder / kRateFile, {{"version", kRateFileVersion},
                                  {"learning_rate", rate_},
                                  {"first_learning_rate", settings_.learning_rate}});
  Trainee::save_progress(folder);
}

void Learner::load_state(const fs::path& folder) {
  Trainee::load_state(folder);
  const fs::path path = folder / kRateFile;
  const Json saved = read_versioned_json(path, kRateFileVersion);
  const double first = settings_.learning_rate;
  // Under the adaptive schedule, a changed flag would otherwise have no effect.
  if (json_get_or(saved, "first_learning_rate", first, path.string()) == first) {
    rate_ = json_get<double>(saved, "learning_rate", path.string());
  }
  collector_.restore(folder / kSimulationsFile);
}

}  // namespace sinew::ppo
