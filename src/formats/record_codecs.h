#pragma once

#include <cstdint>
#include <span>
#include <string_view>

// What TFRecord files need of other libraries.
namespace sinew {

/// CRC-32C, with the processor's own instruction where it has one.
std::uint32_t crc32c_of(std::string_view bytes);

/// False unless `packed` is a sound zlib stream of exactly as many bytes as `bytes` has.
[[nodiscard]] bool inflate_exactly(std::string_view packed, std::span<char> bytes);

}  // namespace sinew
