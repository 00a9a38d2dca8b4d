#include "formats/tokenizer/utf8.h"

#include <array>

namespace sinew::tokenizing {
namespace {

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

char32_t code_point(std::string_view character) {
  char32_t code = static_cast<unsigned char>(character.front());
  if (character.size() == 1) return code;
  code &= 0x7FU >> character.size();
  for (const char byte : character.substr(1)) {
    code = (code << 6U) | (static_cast<unsigned char>(byte) & 0x3FU);
  }
  return code;
}

bool is_white_space(std::string_view character) {
  constexpr std::u32string_view kOthers = U" \x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000";
  const char32_t code = code_point(character);
  return (code >= U'\t' && code <= U'\r') || (code >= 0x2000 && code <= 0x200A) ||
         kOthers.find(code) != std::u32string_view::npos;
}

}  // namespace

std::size_t find_invalid_utf8(std::string_view text) {
  constexpr std::array<char32_t, 5> kLowestOfSize = {0, 0, 0x80, 0x800, 0x10000};
  for (std::size_t at = 0; at < text.size();) {
    const auto size =
        static_cast<std::size_t>(std::countl_one(static_cast<unsigned char>(text[at])));
    if (size == 0) {
      ++at;
      continue;
    }
    const std::string_view character = text.substr(at, size);
    if (size == 1 || size > 4 || character.size() < size) return at;
    if (!std::ranges::all_of(character.substr(1), is_continuation)) return at;
    const char32_t code = code_point(character);
    const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    if (code < kLowestOfSize.at(size) || code > 0x10FFFF || surrogate) return at;
    at += size;
  }
  return std::string_view::npos;
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_white_space(first_character(text))) {
    text.remove_prefix(first_character(text).size());
  }
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty()) {
    std::size_t last = text.size() - 1;
    while (last > 0 && is_continuation(text[last])) --last;
    if (!is_white_space(text.substr(last))) break;
    text = text.substr(0, last);
  }
  return text;
}

}  // namespace sinew::tokenizing
