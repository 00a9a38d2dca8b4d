// The kernels for whatever vectors every processor of this family has.

#include "render/cpu/vectors.h"

namespace sinew::raster {
namespace {
namespace portable {

/// A bit for each negative lane.
inline unsigned sign_bits(Ints lanes) {
  unsigned bits = 0;
  for (int i = 0; i < kLanes; ++i) bits |= (lanes[i] < 0 ? 1U : 0U) << i;
  return bits;
}

inline Floats square_root(Floats x) {
  for (int i = 0; i < kLanes; ++i) x[i] = std::sqrt(x[i]);
  return x;
}

/// To the nearest, and ties to even, of values within the range of Ints.
inline Ints round_to_ints(Floats x) {
  // From 2^23 up, floats are whole.
  const Floats shift = x < 0 ? Floats{} - 8388608.0F : Floats{} + 8388608.0F;
  const Ints has_fraction = (x < 8388608.0F) & (x > -8388608.0F);
  return __builtin_convertvector(has_fraction ? (x + shift) - shift : x, Ints);
}

/// Moves the lanes whose bits are set to the front.
inline Words compress(Words values, unsigned lanes) {
  Words packed{};
  for (int i = 0; lanes != 0; lanes &= lanes - 1) packed[i++] = values[std::countr_zero(lanes)];
  return packed;
}

/// For a value that is partly what was there. It must not become a masked store, which on AMD's
/// processors takes twenty times as long.
template <class Vector>
void overwrite(void* to, Vector vector) {
  std::memcpy(to, &vector, sizeof(vector));
}

#include "render/cpu/kernels-inl.h"

}  // namespace portable
}  // namespace

const Kernels& portable_kernels() { return portable::kKernels; }

}  // namespace sinew::raster
