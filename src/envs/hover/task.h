#pragma once

#include <array>
#include <cstdint>
#include <optional>

/// The numbers of Genesis's hover task, in metres, seconds, kilograms and radians.
namespace sinew::hover {

inline constexpr int kFps = 100;
inline constexpr int kActionSize = 4;
inline constexpr int kObservationSize = 17;
inline constexpr float kStepTime = 1.0F / kFps;
inline constexpr float kGravity = 9.81F;

// A Crazyflie 2. Genesis gives each of the four massless rotors 2^-23 kg, and even the last digits
// that this adds show within a second of tumbling.
inline constexpr float kMass = 0.027000477F;
inline constexpr std::array kInertia{1.40003738e-5F, 1.40003738e-5F, 2.17007477e-5F};
inline constexpr float kAngularDamping = 2.7e-7F;
/// Of a rotor from the centre, along x and along y.
inline constexpr float kRotorLever = 0.028F;
/// Of one rotor under an action of 0. Four would hold the drone if gravity were 9.8.
inline constexpr float kRestingThrust = 3.16e-10 * 14468.429183500699 * 14468.429183500699;
/// An action of 1 adds this share to the rotor's speed.
inline constexpr float kSpeedRange = 0.8F;
inline constexpr float kYawTorquePerThrust = 7.94e-12 / 3.16e-10;

/// Of the start, and of every random target.
inline constexpr float kFlightHeight = 1;
inline constexpr float kArrivalDistance = 0.1F;
/// A drone has crashed below this height, or further than `kLeash` from its target along an axis.
inline constexpr float kLowestHeight = 0.1F;
inline constexpr std::array kLeash{3.0F, 3.0F, 2.0F};
/// Observations and rewards give angular velocity in this unit. Genesis spells it so.
inline constexpr float kSpinUnit = 3.14159F;  // NOLINT(modernize-use-std-numbers)

inline constexpr int kLongestDelay = 10;

/// What the flags decide. With the defaults the task is Genesis's.
struct Settings {
  float episode_length = 1501;
  std::optional<std::array<float, 3>> first_target;
  /// The share of the way to its commanded speed that a rotor covers in a step.
  float motor_response = 1;
  int action_delay = 0;
  float drag = 0;
  float sensor_noise = 0;
  float mass_spread = 0;
};

/// The keys of `EpisodeSums`, in the order of a `Tally`.
inline constexpr std::array kSumNames{"episodes", "episode_reward",  "episode_length",
                                      "faults",   "targets_reached", "crashes"};

/// The columns of a saved drone, in the order of `for_each_real` and `for_each_word`.
constexpr std::int64_t real_count(const Settings& settings) {
  return 34 + (kActionSize * settings.action_delay);
}
inline constexpr std::int64_t kWordCount = 3;

}  // namespace sinew::hover
