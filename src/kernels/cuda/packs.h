#pragma once

#include <c10/macros/Macros.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <array>
#include <cmath>
#include <cstdint>

/// The kernels of this folder are plain structs that nvcc and the host's compiler both accept, so
/// that the tests execute the very code that a card does. There are two kinds:
///
/// - An item kernel has `items()`, and is called once with each number below that, in any order.
/// - A row kernel has `rows` and `packs`. For each row it is called with a block of threads, whose
///   `each`, `sum` and `max` share that row's packs among them.
///
/// All arithmetic is float32, whatever the types in memory.
namespace sinew::kernels::cuda {

/// Values move eight at a time, in accesses of 16 bytes.
inline constexpr int kPackSize = 8;
inline constexpr int kPackAlignment = 16;

template <class Value>
struct alignas(kPackAlignment) PackOf {
  std::array<Value, kPackSize> values;

  C10_HOST_DEVICE Value& operator[](int lane) { return values[lane]; }
  C10_HOST_DEVICE const Value& operator[](int lane) const { return values[lane]; }
};

using Pack = PackOf<float>;

/// A pack of `value(lane)`.
template <class Value = float, class Function>
C10_HOST_DEVICE PackOf<Value> make_pack(const Function& value) {
  PackOf<Value> pack;
  for (int lane = 0; lane < kPackSize; ++lane) pack[lane] = static_cast<Value>(value(lane));
  return pack;
}

/// The sum of `value(lane)`.
template <class Function>
C10_HOST_DEVICE float sum_lanes(const Function& value) {
  float sum = 0;
  for (int lane = 0; lane < kPackSize; ++lane) sum += value(lane);
  return sum;
}

enum class Element : std::uint8_t { kFloat, kBf16, kFp16 };

/// A matrix whose rows are whole, aligned packs, or nothing. Its type is the same for all threads,
/// so choosing by it costs next to nothing beside the access, and spares a kernel per mix of types.
struct Rows {
  void* data = nullptr;
  /// In packs.
  std::int64_t stride = 0;
  Element element = Element::kFloat;

  [[nodiscard]] C10_HOST_DEVICE bool exists() const { return data != nullptr; }

  [[nodiscard]] C10_HOST_DEVICE Pack load(int row, int pack) const {
    const std::int64_t index = (row * stride) + pack;
    if (element == Element::kBf16) return load_as<c10::BFloat16>(index);
    if (element == Element::kFp16) return load_as<c10::Half>(index);
    return load_as<float>(index);
  }

  /// `fallback` in every lane if the matrix does not exist.
  [[nodiscard]] C10_HOST_DEVICE Pack load_or(int row, int pack, float fallback) const {
    return exists() ? load(row, pack) : make_pack([=](int) { return fallback; });
  }

  C10_HOST_DEVICE void store(int row, int pack, const Pack& values) const {
    const std::int64_t index = (row * stride) + pack;
    if (element == Element::kBf16) {
      store_as<c10::BFloat16>(index, values);
    } else if (element == Element::kFp16) {
      store_as<c10::Half>(index, values);
    } else {
      store_as<float>(index, values);
    }
  }

 private:
  template <class Value>
  [[nodiscard]] C10_HOST_DEVICE Pack load_as(std::int64_t index) const {
    const PackOf<Value> stored = static_cast<const PackOf<Value>*>(data)[index];
    return make_pack([&](int lane) { return stored[lane]; });
  }

  template <class Value>
  C10_HOST_DEVICE void store_as(std::int64_t index, const Pack& values) const {
    static_cast<PackOf<Value>*>(data)[index] =
        make_pack<Value>([&](int lane) { return values[lane]; });
  }
};

}  // namespace sinew::kernels::cuda
