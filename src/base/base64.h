#pragma once

#include <optional>
#include <string>
#include <string_view>

// RFC 4648's standard alphabet, with padding and without line breaks.
namespace sinew {

std::string encode_base64(std::string_view bytes);

/// Nothing if `text` is not base64.
std::optional<std::string> decode_base64(std::string_view text);

}  // namespace sinew
