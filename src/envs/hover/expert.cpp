#include "envs/hover/expert.h"

#include <algorithm>
#include <cmath>

namespace sinew::hover {
namespace {

using scalar::Vector;

// Stiffness is in 1/s^2 and damping in 1/s.
constexpr float kPositionStiffness = 12;
constexpr float kPositionDamping = 5.5F;
constexpr float kTiltStiffness = 250;
constexpr float kTiltDamping = 28;
/// At less than gravity, the rotors are never asked to pull.
constexpr float kGreatestAcceleration = 7;

/// What the rotors should give, in the body's frame.
Vector wanted_acceleration(const scalar::Drone& drone) {
  Vector wanted =
      (drone.target - drone.position) * kPositionStiffness - drone.velocity * kPositionDamping;
  wanted = wanted * (1 / std::max(1.0F, std::sqrt(squared_length(wanted)) / kGreatestAcceleration));
  wanted.z += kGravity;
  return seen_from(drone.attitude, wanted);
}

float action_for_thrust(float thrust) {
  return scalar::clipped((std::sqrt(std::max(thrust, 0.0F) / kRestingThrust) - 1) / kSpeedRange);
}

}  // namespace

scalar::Action expert_action_for(const scalar::Drone& drone) {
  const Vector wanted = wanted_acceleration(drone);
  const float size = std::sqrt(squared_length(wanted));
  const Vector error{-wanted.y / size, wanted.x / size, -yaw_of(drone.attitude)};
  const Vector torque = per_axis(error * kTiltStiffness - drone.spin * kTiltDamping, kInertia);

  // Each rotor's share of the lift and of the three torques.
  const float lift = wanted.z / drone.inverse_mass / 4;
  const float roll = torque.x / kRotorLever / 4;
  const float pitch = torque.y / kRotorLever / 4;
  const float yaw = torque.z / kYawTorquePerThrust / 4;
  return {
      action_for_thrust(lift - roll - pitch - yaw), action_for_thrust(lift - roll + pitch + yaw),
      action_for_thrust(lift + roll + pitch - yaw), action_for_thrust(lift + roll - pitch + yaw)};
}

}  // namespace sinew::hover
