#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace sinew {

/// 128 bits that stand for everything that was added, in order. Not proof against forgery.
class Digest {
 public:
  Digest& add(std::string_view bytes);
  /// Its type, shape and values.
  Digest& add(const at::Tensor& tensor);
  Digest& add(const Digest& other) { return add(other.bytes()); }

  [[nodiscard]] std::string_view bytes() const { return {bits_.data(), bits_.size()}; }
  /// 32 lower-case digits.
  [[nodiscard]] std::string hex() const;
  auto operator<=>(const Digest&) const = default;

 private:
  std::array<char, 16> bits_{};
};

}  // namespace sinew
