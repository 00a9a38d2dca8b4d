#include "layers/dropout.h"

#include <ATen/ATen.h>

#include <cmath>
#include <cstdint>

#include "device/transfer.h"

namespace sinew {

// The host draws one number per row and one per column. Their product modulo 2^32 is uniform, and
// independent of the others along both its row and its column, so a mask costs the device one
// multiplication and one comparison.
at::Tensor Dropout::operator()(const at::Tensor& x) const {
  if (!is_active()) return x;
  const std::int64_t samples = std::ssize(streams_);
  const std::int64_t columns = x.size(-1);
  const std::int64_t rows = x.numel() / columns / samples;
  const at::Tensor drawn = at::empty({samples, columns + rows}, at::kInt);
  auto* next = drawn.mutable_data_ptr<std::int32_t>();
  for (Random& stream : streams_) {
    Random own(stream.bits(), "dropout");
    for (std::int64_t i = 0; i < columns + rows; ++i) {
      *next++ = static_cast<std::int32_t>(own.bits() | 1U);
    }
  }
  const at::Tensor keys = to_device(drawn, x.device());
  const at::Tensor products =
      keys.narrow(1, columns, rows).unsqueeze(2) * keys.narrow(1, 0, columns).unsqueeze(1);
  const auto threshold = static_cast<std::int64_t>(std::floor(std::ldexp(rate_ - 0.5, 32)));
  return at::where(products.lt(threshold).view(x.sizes()), 0, x * (1 / (1 - rate_)));
}

}  // namespace sinew
