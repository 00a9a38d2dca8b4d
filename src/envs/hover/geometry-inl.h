// Part of task-inl.h: vectors and rotations.

struct Vector {
  Real x, y, z;
};

struct Quaternion {
  Real w, x, y, z;
};

inline Vector operator+(const Vector& a, const Vector& b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z};
}

inline Vector operator-(const Vector& a, const Vector& b) {
  return {a.x - b.x, a.y - b.y, a.z - b.z};
}

/// `factor` is a `Real` or a float.
template <class Factor>
inline Vector operator*(const Vector& a, const Factor& factor) {
  return {a.x * factor, a.y * factor, a.z * factor};
}

inline Vector per_axis(const Vector& a, const std::array<float, 3>& factors) {
  return {a.x * factors[0], a.y * factors[1], a.z * factors[2]};
}

inline Vector cross(const Vector& a, const Vector& b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

inline Real squared_length(const Vector& a) { return a.x * a.x + a.y * a.y + a.z * a.z; }

inline Quaternion operator*(const Quaternion& a, const Quaternion& b) {
  return {(a.w * b.w - a.x * b.x) - (a.y * b.y + a.z * b.z),
          (a.w * b.x + a.x * b.w) + (a.y * b.z - a.z * b.y),
          (a.w * b.y - a.x * b.z) + (a.y * b.w + a.z * b.x),
          (a.w * b.z + a.x * b.y) - (a.y * b.x - a.z * b.w)};
}

inline Quaternion normalized(const Quaternion& q) {
  const Real scale = 1 / sqrt((q.w * q.w + q.x * q.x) + (q.y * q.y + q.z * q.z));
  return {q.w * scale, q.x * scale, q.y * scale, q.z * scale};
}

/// `a` as seen from a frame that is turned by `q`.
inline Vector seen_from(const Quaternion& q, const Vector& a) {
  const Vector axis{q.x, q.y, q.z};
  const Vector twice = cross(a, axis) * 2.0F;
  return a + twice * q.w + cross(twice, axis);
}

/// The z axis of a frame that is turned by `q`.
inline Vector up_of(const Quaternion& q) {
  return {2 * (q.x * q.z + q.w * q.y), 2 * (q.y * q.z - q.w * q.x),
          1 - 2 * (q.x * q.x + q.y * q.y)};
}

inline Real yaw_of(const Quaternion& q) {
  return atan2(2 * (q.w * q.z + q.x * q.y), 1 - 2 * (q.y * q.y + q.z * q.z));
}

/// What `spin` turns a body by in `time`.
inline Quaternion turn_of(const Vector& spin, float time) {
  // The addend keeps a body at rest from dividing 0 by 0.
  const Real speed = sqrt(squared_length(spin) + 1e-24F);
  const auto [sine, cosine] = sine_and_cosine(speed * (time / 2));
  const Vector axis = spin * (sine / speed);
  return {cosine, axis.x, axis.y, axis.z};
}
