#include "formats/record_codecs.h"

#include <crc32c/crc32c.h>
#include <zlib.h>

namespace sinew {

std::uint32_t crc32c_of(std::string_view bytes) {
  return crc32c::Crc32c(bytes.data(), bytes.size());
}

bool inflate_exactly(std::string_view packed, std::span<char> bytes) {
  uLongf size = bytes.size();
  return uncompress(reinterpret_cast<Bytef*>(bytes.data()), &size,
                    reinterpret_cast<const Bytef*>(packed.data()), packed.size()) == Z_OK &&
         size == bytes.size();
}

}  // namespace sinew
