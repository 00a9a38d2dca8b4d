// The whole task, written once for any number of drones side by side. It is included inside a
// namespace that says what such lanes are: scalar.h is the plainest, and lists what is needed. It
// is no template, since Highway must compile it anew for each instruction set.
//
// Copies of a tensor share its values, so nothing here uses `+=`.

#include "envs/hover/geometry-inl.h"
// The order matters.
#include "envs/hover/drone-inl.h"

using Observation = std::array<Real, kObservationSize>;
/// Sums over the episodes that have ended, as `kSumNames` names them.
using Tally = std::array<Real, kSumNames.size()>;

/// What a step has led to.
struct Events {
  Real reward;
  Mask crashed;
  /// The action or the state is not finite. Then nothing else has happened, and the reward is 0.
  Mask faulted;
  /// By either of those, or by the step limit.
  Mask ended;
};

inline void set_where(const Mask& mask, Vector& vector, const std::array<float, 3>& values) {
  vector = {select(mask, values[0], vector.x), select(mask, values[1], vector.y),
            select(mask, values[2], vector.z)};
}

inline void clear_where(const Mask& mask, Action& action) {
  for (Real& value : action) value = select(mask, 0.0F, value);
}

inline void draw_target_where(const Mask& mask, Drone& drone) {
  drone.target_counter = select(mask, plus(drone.target_counter, 1), drone.target_counter);
  drone.target = {select(mask, 2 * uniform(drone.key, drone.target_counter, 0) - 1, drone.target.x),
                  select(mask, 2 * uniform(drone.key, drone.target_counter, 1) - 1, drone.target.y),
                  select(mask, kFlightHeight, drone.target.z)};
}

/// Starts an episode. Only the random counters carry over from the last.
inline void restart_where(const Mask& mask, Drone& drone, const Settings& settings) {
  set_where(mask, drone.position, {0, 0, kFlightHeight});
  set_where(mask, drone.velocity, {0, 0, 0});
  set_where(mask, drone.spin, {0, 0, 0});
  Quaternion& attitude = drone.attitude;
  attitude.w = select(mask, 1.0F, attitude.w);
  for (Real* field : {&attitude.x, &attitude.y, &attitude.z, &drone.has_arrived, &drone.steps,
                      &drone.reward, &drone.targets_reached}) {
    *field = select(mask, 0.0F, *field);
  }
  drone.step_limit = select(mask, settings.episode_length, drone.step_limit);
  clear_where(mask, drone.action);
  clear_where(mask, drone.earlier_action);
  if (settings.motor_response != 1) clear_where(mask, drone.rotors);
  for (int i = 0; i < settings.action_delay; ++i) clear_where(mask, drone.delayed[i]);

  draw_target_where(mask, drone);
  if (settings.first_target) set_where(mask, drone.target, *settings.first_target);
  if (settings.mass_spread == 0) {
    drone.inverse_mass = select(mask, 1 / kMass, drone.inverse_mass);
  } else {
    const Real excess =
        (2 * uniform(drone.key, drone.target_counter, 2) - 1) * settings.mass_spread;
    drone.inverse_mass = select(mask, 1 / ((1 + excess) * kMass), drone.inverse_mass);
  }
}

inline Mask is_lost(const Drone& drone) {
  const Vector offset = drone.target - drone.position;
  return drone.position.z < kLowestHeight || abs(offset.x) > kLeash[0] ||
         abs(offset.y) > kLeash[1] || abs(offset.z) > kLeash[2];
}

/// Genesis resets a drone before it computes the reward. So an episode's last step has no progress
/// and no spin, and its action is compared with zero. Only the yaw is that before the reset.
inline Real reward_of(const Drone& drone, const Real& progress, const Mask& crashed,
                      const Mask& ended) {
  Action change;
  for (int i = 0; i < kActionSize; ++i) {
    change[i] = drone.action[i] - select(ended, 0.0F, drone.earlier_action[i]);
    change[i] = change[i] * change[i];
  }
  const Real roughness = (change[0] + change[1]) + (change[2] + change[3]);
  const Real heading = exp(-10 * abs(yaw_of(drone.attitude)));
  const Real in_flight = 10 * progress - (2e-4F / kSpinUnit) * sqrt(squared_length(drone.spin));
  return kStepTime * (select(ended, 0.0F, in_flight) - 1e-4F * roughness + 0.01F * heading -
                      10 * one_where(crashed));
}

/// One step. Where the episode ends, the drone is left as the step left it.
inline Events fly(Drone& drone, const Action& action, const Settings& settings) {
  // Drawn only now, since the observation of an arrival still shows the old target.
  const Mask had_arrived = drone.has_arrived > 0;
  if (may_be_any(had_arrived)) draw_target_where(had_arrived, drone);
  const Real squared_distance_before = squared_length(drone.target - drone.position);

  drone.earlier_action = drone.action;
  for (int i = 0; i < kActionSize; ++i) drone.action[i] = clipped(action[i]);
  move(drone, settings);
  drone.steps = drone.steps + 1;
  if (settings.sensor_noise != 0) drone.noise_counter = plus(drone.noise_counter, 1);

  const Real squared_distance = squared_length(drone.target - drone.position);
  // Any term that is not finite spoils a sum. A rotation has either no such part, or no other.
  const Real everything = squared_distance + squared_length(drone.velocity) +
                          squared_length(drone.spin) + drone.attitude.w;
  const Mask is_sound = is_finite(everything) && is_finite(action[0]) && is_finite(action[1]) &&
                        is_finite(action[2]) && is_finite(action[3]);
  const Mask faulted = !is_sound;
  const Mask crashed = is_sound && is_lost(drone);
  const Mask ended = faulted || crashed || drone.steps >= drone.step_limit;
  const Real reward = select(
      faulted, 0.0F, reward_of(drone, squared_distance_before - squared_distance, crashed, ended));

  drone.has_arrived = one_where(is_sound && squared_distance < kArrivalDistance * kArrivalDistance);
  drone.targets_reached = drone.targets_reached + drone.has_arrived;
  drone.reward = drone.reward + reward;
  return {.reward = reward, .crashed = crashed, .faulted = faulted, .ended = ended};
}

/// One step, after which an episode that has ended is counted and the next one starts.
inline Events fly_on(Drone& drone, Tally& tally, const Action& action, const Settings& settings) {
  Events events = fly(drone, action, settings);
  if (may_be_any(events.ended)) {
    const Real ended = one_where(events.ended);
    const Tally episode{ended,
                        ended * drone.reward,
                        ended * drone.steps,
                        one_where(events.faulted),
                        ended * drone.targets_reached,
                        one_where(events.crashed)};
    for (std::size_t i = 0; i < tally.size(); ++i) tally[i] = tally[i] + episode[i];
    restart_where(events.ended, drone, settings);
  }
  return events;
}

/// Adds Gaussian noise to what is measured, which is all but the action, two values at a time.
inline void add_noise(Observation& values, const Drone& drone, float deviation) {
  constexpr int kMeasured = kObservationSize - kActionSize;
  for (int i = 0; i < kMeasured; i += 2) {
    const Real radius = deviation * sqrt(-2 * log(1 - uniform(drone.key, drone.noise_counter, i)));
    const auto [sine, cosine] = sine_and_cosine(uniform(drone.key, drone.noise_counter, i + 1) *
                                                (2 * std::numbers::pi_v<float>));
    values[i] = values[i] + radius * cosine;
    if (i + 1 < kMeasured) values[i + 1] = values[i + 1] + radius * sine;
  }
}

inline Observation observation_of(const Drone& drone, const Settings& settings) {
  const Vector offset = (drone.target - drone.position) * (1.0F / 3);
  const Quaternion& q = drone.attitude;
  const Vector velocity = seen_from(q, drone.velocity) * (1.0F / 3);
  const Vector spin = drone.spin * (1 / kSpinUnit);  // NOLINT(modernize-use-std-numbers)
  // Genesis shows the action before the one that it has just applied.
  const auto& [a, b, c, d] = drone.earlier_action;
  Observation values{offset.x,   offset.y, offset.z, q.w,    q.x, q.y, q.z, velocity.x, velocity.y,
                     velocity.z, spin.x,   spin.y,   spin.z, a,   b,   c,   d};
  if (settings.sensor_noise != 0) add_noise(values, drone, settings.sensor_noise);
  for (const int first : {0, 7, 10}) {
    for (int i = first; i < first + 3; ++i) values[i] = clipped(values[i]);
  }
  return values;
}
