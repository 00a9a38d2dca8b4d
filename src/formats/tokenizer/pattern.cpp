#include "formats/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <memory>
#include <new>
#include <string>

#include "base/error.h"

namespace sinew::tokenizing {
namespace {

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string pcre_message(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

/// The files are written for Oniguruma, whose \s is Unicode's White_Space. PCRE2's adds U+180E.
std::string in_pcre_syntax(std::string_view expression) {
  std::string result;
  while (!expression.empty()) {
    const std::string_view unit = expression.substr(0, expression.front() == '\\' ? 2 : 1);
    expression.remove_prefix(unit.size());
    if (unit == R"(\s)") {
      result += R"(\p{White_Space})";
    } else if (unit == R"(\S)") {
      result += R"(\P{White_Space})";
    } else {
      result += unit;
    }
  }
  return result;
}

std::vector<Match> find_matches(const pcre2_code* code, std::string_view text) {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
  std::vector<Match> matches;
  for (std::size_t at = 0; at < text.size(); at = bounds[1]) {
    const int status = pcre2_match(code, code_units(text), text.size(), at,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, data.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) fail("the tokenizer's pattern cannot split a text: {}", pcre_message(status));
    matches.push_back({.begin = bounds[0], .end = bounds[1]});
  }
  return matches;
}

}  // namespace

Pattern compile_pattern(std::string_view expression, std::string_view source) {
  const std::string translated = in_pcre_syntax(expression);
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(code_units(translated), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                    &offset, nullptr),
      pcre2_code_free);
  if (!code) fail("{}: cannot use the pattern {}: {}", source, expression, pcre_message(error));
  // Where this is refused, matching is interpreted, with the same result.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return [code](std::string_view text) { return find_matches(code.get(), text); };
}

}  // namespace sinew::tokenizing
