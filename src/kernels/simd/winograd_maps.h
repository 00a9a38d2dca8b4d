#pragma once

#include <array>
#include <cstddef>

/// The matrices of Winograd's convolution with three taps, from Toom and Cook's construction:
/// evaluate at some points and at infinity, multiply, and interpolate.
namespace sinew::kernels::simd {

template <std::size_t Height, std::size_t Width>
using TileMap = std::array<std::array<float, Width>, Height>;

template <std::size_t Height, std::size_t Width>
constexpr TileMap<Width, Height> transposed_map(const TileMap<Height, Width>& map) {
  TileMap<Width, Height> result{};
  for (std::size_t i = 0; i < Height; ++i) {
    for (std::size_t j = 0; j < Width; ++j) result[j][i] = map[i][j];
  }
  return result;
}

/// Row i evaluates a polynomial at point i. If `normalized`, it also divides by that point's
/// distances to the others.
template <std::size_t Terms, std::size_t Count>
constexpr TileMap<Count + 1, Terms> evaluation_map(const std::array<double, Count>& points,
                                                   bool normalized) {
  TileMap<Count + 1, Terms> map{};
  for (std::size_t i = 0; i < Count; ++i) {
    double value = 1;
    for (std::size_t other = 0; other < Count; ++other) {
      if (normalized && other != i) value /= points[i] - points[other];
    }
    for (std::size_t j = 0; j < Terms; ++j, value *= points[i])
      map[i][j] = static_cast<float>(value);
  }
  map[Count][Terms - 1] = 1;
  return map;
}

/// Row i holds the polynomial whose roots are all the points but point i.
template <std::size_t Count>
constexpr TileMap<Count + 1, Count + 1> interpolation_map(const std::array<double, Count>& points) {
  TileMap<Count + 1, Count + 1> map{};
  for (std::size_t i = 0; i <= Count; ++i) {
    map[i][0] = 1;
    for (std::size_t root = 0; root < Count; ++root) {
      if (root == i) continue;
      const auto point = static_cast<float>(points[root]);
      for (std::size_t j = Count; j > 0; --j) map[i][j] = map[i][j - 1] - (point * map[i][j]);
      map[i][0] *= -point;
    }
  }
  return map;
}

template <const auto& Points>
struct WinogradMaps {
  static constexpr auto kInput = interpolation_map(Points);
  static constexpr auto kFilter = evaluation_map<3>(Points, true);
  static constexpr auto kFilterBackward = transposed_map(kFilter);
  static constexpr auto kOutputBackward = evaluation_map<Points.size() - 1>(Points, false);
  static constexpr auto kOutput = transposed_map(kOutputBackward);
};

inline constexpr std::array<double, 3> kPointsForTwo{0, 1, -1};
/// Near-reciprocal pairs round less than the usual 1 and 2, and these are exact in binary.
inline constexpr std::array<double, 5> kPointsForFour{0, 0.625, -0.625, 1.5, -1.5};

}  // namespace sinew::kernels::simd
