#include "layers/patches.h"

#include <cmath>
#include <cstdlib>
#include <numbers>

namespace sinew {

at::Tensor cut_patches(const at::Tensor& pictures, std::int64_t grid, std::int64_t patch) {
  return pictures.narrow(1, 0, grid * patch)
      .narrow(2, 0, grid * patch)
      .reshape({-1, grid, patch, grid, patch, 3})
      .permute({0, 1, 3, 5, 2, 4})
      .reshape({-1, 3 * patch * patch});
}

Initializer smooth_positions(std::int64_t grid) {
  return [grid](const at::Tensor& stored, Random& random) {
    const at::Tensor table = stored.view({grid * grid, -1});
    auto values = table.accessor<float, 2>();
    for (std::int64_t channel = 0; channel < table.size(1); ++channel) {
      const double per_row = random.normal() * std::numbers::pi / static_cast<double>(grid);
      const double per_column = random.normal() * std::numbers::pi / static_cast<double>(grid);
      const double phase = random.uniform(0, 2 * std::numbers::pi);
      for (std::int64_t token = 0; token < table.size(0); ++token) {
        const auto [row, column] = std::div(token, grid);
        values[token][channel] =
            static_cast<float>(0.5 * std::sin(phase + (per_row * static_cast<double>(row)) +
                                              (per_column * static_cast<double>(column))));
      }
    }
  };
}

}  // namespace sinew
