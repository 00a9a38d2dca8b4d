#include "base/unicode_case.h"

#include <algorithm>
#include <bit>
#include <clocale>
#include <cwctype>
#include <ranges>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace sinew {
namespace {

constexpr char32_t kCapitalSigma = U'Σ';
constexpr char32_t kCapitalDottedI = U'İ';
constexpr char32_t kNoCharacter = U'\uFFFD';

struct Character {
  char32_t code;
  std::string_view bytes;
};

locale_t unicode_locale() {
  static locale_t found = [] {
    for (const char* name : {"C.UTF-8", "C.utf8", "en_US.UTF-8"}) {
      if (locale_t locale = newlocale(LC_CTYPE_MASK, name, nullptr)) return locale;
    }
    fail(
        "Text beyond ASCII cannot be put in lower case without the locale C.UTF-8 or en_US.UTF-8. "
        "Install one of them.");
  }();
  return found;
}

std::string as_utf8(char32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  std::string bytes;
  unsigned lead = 0x80;
  for (char32_t room = 0x3F; code > room; room >>= 1U, code >>= 6U) {
    bytes.insert(bytes.begin(), static_cast<char>(0x80U | (code & 0x3FU)));
    lead = 0x80U | (lead >> 1U);
  }
  return static_cast<char>(lead | code) + bytes;
}

Character first_of(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto size = static_cast<std::size_t>(std::countl_one(lead));
  if (size == 0) return {lead, text.substr(0, 1)};
  if (size == 1 || size > 4 || size > text.size()) return {kNoCharacter, text.substr(0, 1)};
  char32_t code = lead & (0x7FU >> size);
  for (const char byte : text.substr(1, size - 1)) {
    const auto bits = static_cast<unsigned char>(byte);
    if (std::countl_one(bits) != 1) return {kNoCharacter, text.substr(0, 1)};
    code = (code << 6U) | (bits & 0x3FU);
  }
  // An overlong form must not pass for a letter.
  return {as_utf8(code).size() == size ? code : kNoCharacter, text.substr(0, size)};
}

/// Whether the first character that is neither an accent nor a mark within words has a case.
bool starts_with_letter(std::ranges::range auto characters) {
  for (const auto& [code, bytes] : characters) {
    const bool is_accent = code >= U'\u0300' && code <= U'\u036F';
    if (is_accent || std::u32string_view(U"'.:^`·’").find(code) != std::u32string_view::npos) {
      continue;
    }
    return iswupper_l(code, unicode_locale()) != 0 || iswlower_l(code, unicode_locale()) != 0;
  }
  return false;
}

}  // namespace

std::string unicode_lower_case(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) {
    return lower_case(text);
  }
  std::vector<Character> characters;
  for (; !text.empty(); text.remove_prefix(characters.back().bytes.size())) {
    characters.push_back(first_of(text));
  }
  std::string lower;
  for (std::ptrdiff_t i = 0; i < std::ssize(characters); ++i) {
    const auto& [code, bytes] = characters[i];
    const char32_t small = towlower_l(code, unicode_locale());
    if (code == kCapitalDottedI) {
      lower += "i\u0307";
    } else if (code == kCapitalSigma &&
               starts_with_letter(characters | std::views::take(i) | std::views::reverse) &&
               !starts_with_letter(characters | std::views::drop(i + 1))) {
      lower += "ς";
    } else {
      lower += small == code ? std::string(bytes) : as_utf8(small);
    }
  }
  return lower;
}

}  // namespace sinew
