#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <string>
#include <string_view>

namespace sinew::tokenizing {

/// U+2581, which stands for a space in SentencePiece's vocabularies.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

/// The first character of valid UTF-8 `text`, which must not be empty.
inline std::string_view first_character(std::string_view text) {
  const int size = std::max(1, std::countl_one(static_cast<unsigned char>(text.front())));
  return text.substr(0, static_cast<std::size_t>(size));
}

/// The offset of the first byte that is not valid UTF-8, or npos.
std::size_t find_invalid_utf8(std::string_view text);

/// `text` without the characters of Unicode's White_Space property at one end.
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

}  // namespace sinew::tokenizing
