// Part of task-inl.h: a drone's state, its random numbers and its motion.

/// One value for each rotor. They sit at (+x, -y), (-x, -y), (-x, +y) and (+x, +y).
using Action = std::array<Real, kActionSize>;

struct Drone {
  Vector position;
  Quaternion attitude;
  /// In the world's frame.
  Vector velocity;
  /// Angular velocity, in the body's frame.
  Vector spin;
  Vector target;
  /// 1 if the last step reached `target`. The next step draws another.
  Real has_arrived;
  Real inverse_mass;

  /// Of this episode. Counts are whole numbers, and far below where a float would round them.
  Real steps;
  Real step_limit;
  Real reward;
  Real targets_reached;

  /// The last two actions, clipped.
  Action action;
  Action earlier_action;

  /// Tells this drone's random numbers from those of the others.
  Word key;
  /// Targets have their own counter, so that they come in one order however the drone flies.
  Word target_counter;
  Word noise_counter;

  /// With motor lag, the action that would hold the rotors at their present speeds.
  Action rotors;
  /// With an action delay, the actions on their way, oldest first.
  std::array<Action, kLongestDelay> delayed;
};

/// Visits `real_count(settings)` fields of a drone, which may be const.
template <class AnyDrone, class Visit>
void for_each_real(AnyDrone& drone, const Settings& settings, Visit visit) {
  auto& [w, x, y, z] = drone.attitude;
  for (auto* vector : {&drone.position, &drone.velocity, &drone.spin, &drone.target}) {
    for (auto* field : {&vector->x, &vector->y, &vector->z}) visit(*field);
  }
  for (auto* field : {&w, &x, &y, &z, &drone.has_arrived, &drone.inverse_mass, &drone.steps,
                      &drone.step_limit, &drone.reward, &drone.targets_reached}) {
    visit(*field);
  }
  for (auto* action : {&drone.action, &drone.earlier_action, &drone.rotors}) {
    for (auto& field : *action) visit(field);
  }
  for (int i = 0; i < settings.action_delay; ++i) {
    for (auto& field : drone.delayed[i]) visit(field);
  }
}

template <class AnyDrone, class Visit>
void for_each_word(AnyDrone& drone, Visit visit) {
  for (auto* field : {&drone.key, &drone.target_counter, &drone.noise_counter}) visit(*field);
}

/// A hash of 32 bits. Its factors are below 2^31, so that a product fits a tensor's int64.
inline Word mix(const Word& word) {
  const Word once = times(word ^ shifted(word, 16), 0x21F0AAAD);
  const Word twice = times(once ^ shifted(once, 15), 0x735A2D97);
  return twice ^ shifted(twice, 15);
}

/// The `index`th number in [0, 1) for one value of a counter. It is exact, and so the same in
/// every kind of lanes.
inline Real uniform(const Word& key, const Word& counter, std::uint32_t index) {
  const Word bits = mix(plus(mix(counter) ^ key, index * 0x9E3779B9U));
  return to_real(shifted(bits, 8)) * 0x1p-24F;
}

/// From the action that was given to the one that the rotors follow in this step.
inline Action through_motors(Drone& drone, const Settings& settings) {
  Action action = drone.action;
  for (int i = settings.action_delay - 1; i >= 0; --i) std::swap(action, drone.delayed[i]);
  if (settings.motor_response == 1) return action;
  for (int i = 0; i < kActionSize; ++i) {
    drone.rotors[i] = drone.rotors[i] + (action[i] - drone.rotors[i]) * settings.motor_response;
  }
  return drone.rotors;
}

inline Real thrust_of(const Real& action) {
  const Real speed = 1 + action * kSpeedRange;
  return speed * speed * kRestingThrust;
}

/// Half a step: the velocities first, then the pose from the new ones. `force` is in the world's
/// frame and `torque` in the body's. Returns what the body has turned by.
inline Quaternion half_step(Drone& drone, const Vector& force, const Vector& torque, float drag) {
  constexpr float kTime = kStepTime / 2;
  // Damping is implicit, and so adds to the inertia.
  constexpr std::array kSpinPerTorque{kTime / (kInertia[0] + kTime * kAngularDamping),
                                      kTime / (kInertia[1] + kTime * kAngularDamping),
                                      kTime / (kInertia[2] + kTime * kAngularDamping)};

  Vector acceleration = (drag == 0 ? force : force - drone.velocity * drag) * drone.inverse_mass;
  acceleration.z = acceleration.z - kGravity;
  drone.velocity = drone.velocity + acceleration * kTime;
  const Vector gyroscopic = cross(drone.spin, per_axis(drone.spin, kInertia));
  drone.spin =
      drone.spin + per_axis(torque - gyroscopic - drone.spin * kAngularDamping, kSpinPerTorque);

  drone.position = drone.position + drone.velocity * kTime;
  Quaternion turn = turn_of(drone.spin, kTime);
  drone.attitude = drone.attitude * turn;
  return turn;
}

/// One step under `drone.action`.
inline void move(Drone& drone, const Settings& settings) {
  const Action action = through_motors(drone, settings);
  const Real a = thrust_of(action[0]);
  const Real b = thrust_of(action[1]);
  const Real c = thrust_of(action[2]);
  const Real d = thrust_of(action[3]);
  const Vector force = up_of(drone.attitude) * ((a + b) + (c + d));
  const Vector torque{((c + d) - (a + b)) * kRotorLever, ((b + c) - (a + d)) * kRotorLever,
                      ((b + d) - (a + c)) * kYawTorquePerThrust};

  // Genesis holds both still in the world's frame, while the body turns under them.
  const Quaternion turn = half_step(drone, force, torque, settings.drag);
  half_step(drone, force, seen_from(turn, torque), settings.drag);
  drone.attitude = normalized(drone.attitude);
}
