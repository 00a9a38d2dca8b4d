#include "policies/digest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace sinew {

Digest& Digest::add(std::string_view bytes) {
  using Bits = decltype(bits_);
  const std::array pair{bits_, std::bit_cast<Bits>(XXH3_128bits(bytes.data(), bytes.size()))};
  bits_ = std::bit_cast<Bits>(XXH3_128bits(pair.data(), sizeof(pair)));
  return *this;
}

Digest& Digest::add(const at::Tensor& tensor) {
  const at::Tensor values = tensor.detach().cpu().contiguous();
  add(fmt::format("{} {}", c10::toString(values.scalar_type()), values.sizes().vec()));
  return add(std::string_view(static_cast<const char*>(values.const_data_ptr()), values.nbytes()));
}

std::string Digest::hex() const {
  return fmt::format("{:02x}", fmt::join(std::bit_cast<std::array<std::uint8_t, 16>>(bits_), ""));
}

}  // namespace sinew
