#include "envs/hover/swarm.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "base/error.h"
#include "base/random.h"
#include "base/speedups.h"
#include "envs/hover/fleet.h"
#include "envs/hover/scalar.h"

namespace sinew::hover {
namespace {

constexpr const char* kRealsName = "drones";
constexpr const char* kWordsName = "random";

SavedDrones room_for_drones(const Settings& settings, std::int64_t count) {
  return {.reals = at::empty({count, real_count(settings)}, at::kFloat),
          .words = at::empty({count, kWordCount}, at::kLong)};
}

std::unique_ptr<Fleet> make_fleet(const Settings& settings, std::int64_t count) {
  std::unique_ptr<Fleet> fleet =
      enabled(Speedup::kVectorPhysics) ? make_vector_fleet(settings, count) : nullptr;
  if (applies(Speedup::kVectorPhysics, fleet != nullptr, "this build has no Highway")) return fleet;
  return make_scalar_fleet(settings, count);
}

class HostSwarm final : public VectorEnv {
 public:
  HostSwarm(const Settings& settings, const VectorEnvRequest& request)
      : settings_(settings), count_(request.count), fleet_(make_fleet(settings, count_)) {
    load(SavedDrones::at_start(settings, request));
  }

  void observe(const at::Tensor& observations) override {
    fleet_->observe(rows_of(observations, kObservationSize));
  }

  void step(const at::Tensor& actions, const Transition& result) override {
    // Fewer groups than this take less time than waking a thread.
    constexpr std::int64_t kGrain = 128;
    const StepArrays arrays{.actions = rows_of(actions, kActionSize),
                            .observations = rows_of(result.observations, kObservationSize),
                            .rewards = rows_of(result.rewards, 1),
                            .ended = rows_of(result.ended, 1),
                            .truncated = rows_of(result.truncated, 1)};
    at::parallel_for(
        0, at::divup(count_, fleet_->group_size()), kGrain,
        [&](std::int64_t begin, std::int64_t end) { fleet_->step(begin, end, arrays); });
  }

  EpisodeSums take_episode_sums() override {
    const auto values = fleet_->take_sums();
    EpisodeSums sums;
    for (std::size_t i = 0; i < values.size(); ++i) sums[kSumNames[i]] = values[i];
    return sums;
  }

  [[nodiscard]] NamedTensors state() const override {
    const SavedDrones saved = room_for_drones(settings_, count_);
    fleet_->save(saved.reals.mutable_data_ptr<float>(),
                 saved.words.mutable_data_ptr<std::int64_t>());
    return saved.named();
  }

  void restore(const NamedTensors& state) override {
    load(SavedDrones::from(state, settings_, count_));
  }

 private:
  void load(const SavedDrones& saved) {
    fleet_->load(saved.reals.const_data_ptr<float>(), saved.words.const_data_ptr<std::int64_t>());
  }

  [[nodiscard]] float* rows_of(const at::Tensor& tensor, std::int64_t width) const {
    if (!tensor.is_cpu() || !tensor.is_contiguous() || tensor.numel() != count_ * width) {
      fail("{} drones need a contiguous tensor on the CPU with {} values each, not {} [{}].",
           count_, width, tensor.toString(), fmt::join(tensor.sizes(), ", "));
    }
    return tensor.data_ptr<float>();
  }

  Settings settings_;
  std::int64_t count_;
  std::unique_ptr<Fleet> fleet_;
};

}  // namespace

SavedDrones SavedDrones::at_start(const Settings& settings, const VectorEnvRequest& request) {
  SavedDrones saved = room_for_drones(settings, request.count);
  auto* real = saved.reals.mutable_data_ptr<float>();
  auto* word = saved.words.mutable_data_ptr<std::int64_t>();
  for (std::int64_t number = request.first; number < request.first + request.count; ++number) {
    scalar::Drone drone = scalar::first_drone(settings, request.seed, number);
    if (request.staggers_episodes) {
      Random random(request.seed, "first episode's length", 0, number);
      drone.step_limit -= static_cast<float>(random.below(std::lround(drone.step_limit)));
    }
    scalar::for_each_real(drone, settings, [&](float value) { *real++ = value; });
    scalar::for_each_word(drone, [&](std::uint32_t value) { *word++ = value; });
  }
  return saved;
}

SavedDrones SavedDrones::from(const NamedTensors& state, const Settings& settings,
                              std::int64_t count) {
  const auto table = [&](const char* name, at::ScalarType type, std::int64_t width) {
    const auto found = state.find(name);
    if (found == state.end() || found->second.scalar_type() != type ||
        found->second.sizes() != at::IntArrayRef{count, width}) {
      fail(
          "The simulator's saved state has no `{}` of shape [{}, {}]. Resume with the --env.type, "
          "--env.action_delay and number of drones that it was saved with.",
          name, count, width);
    }
    return found->second.cpu().contiguous();
  };
  SavedDrones saved{.reals = table(kRealsName, at::kFloat, real_count(settings)),
                    .words = table(kWordsName, at::kLong, kWordCount)};
  if (!saved.reals.isfinite().all().item<bool>()) {
    fail("The drones' saved state holds NaN or infinity. Resume from another checkpoint.");
  }
  return saved;
}

NamedTensors SavedDrones::named() const { return {{kRealsName, reals}, {kWordsName, words}}; }

std::unique_ptr<VectorEnv> make_host_swarm(const Settings& settings,
                                           const VectorEnvRequest& request) {
  return std::make_unique<HostSwarm>(settings, request);
}

}  // namespace sinew::hover
