#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base/json.h"

namespace sinew::report {

/// Text that is markup already. Any other text is escaped on its way into a page.
struct Html {
  std::string markup;

  Html& operator+=(const Html& more) {
    markup += more.markup;
    return *this;
  }
};

namespace html_detail {

std::string embed(std::string_view text);
inline std::string_view embed(const Html& part) { return part.markup; }
template <class Number>
  requires std::is_arithmetic_v<Number>
Number embed(Number number) {
  return number;
}

}  // namespace html_detail

/// Formats markup. Text arguments are escaped, for element content and quoted attributes alike.
template <class... Args>
Html html(fmt::format_string<decltype(html_detail::embed(std::declval<const Args&>()))...> markup,
          const Args&... args) {
  return {fmt::format(markup, html_detail::embed(args)...)};
}

/// A `data:` address that holds `bytes`.
Html data_url(std::string_view media_type, std::string_view bytes);

/// A number for people: three significant digits, or all its whole ones in groups ("12,500").
std::string format_number(double value);

/// With a decimal only where it matters, so that 99.6 does not read as all.
std::string format_percent(double percent);

/// A value for people, without JSON's quotes and brackets: "target: red, lifted: none".
std::string format_value(const Json& value);

}  // namespace sinew::report
