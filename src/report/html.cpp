#include "report/html.h"

#include <cmath>
#include <cstdint>
#include <vector>

#include "base/base64.h"
#include "base/secrets.h"

namespace sinew::report {

std::string html_detail::embed(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  std::string escaped;
  for (const char byte : redacted(text)) {
    if (kSpecial.find(byte) == std::string_view::npos) {
      escaped += byte;
    } else {
      escaped += fmt::format("&#{};", static_cast<int>(byte));
    }
  }
  return escaped;
}

Html data_url(std::string_view media_type, std::string_view bytes) {
  Html url = html("data:{};base64,", media_type);
  url.markup += encode_base64(bytes);
  return url;
}

std::string format_number(double value) {
  const bool has_whole_digits = std::abs(value) >= 999.5 && std::abs(value) < 1e12;
  if (!has_whole_digits) return fmt::format("{:.3g}", value);
  return fmt::format("{}{}", value < 0 ? "-" : "",
                     fmt::group_digits(static_cast<std::uint64_t>(std::round(std::abs(value)))));
}

std::string format_percent(double percent) {
  return fmt::format("{:g}%", std::round(10 * percent) / 10);
}

std::string format_value(const Json& value) {
  if (value.is_null()) return "none";
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_structured() || value.empty()) return dump_json(value);
  std::vector<std::string> parts;
  for (const auto& [key, member] : value.items()) {
    const std::string text = format_value(member);
    if (value.is_object()) {
      parts.push_back(fmt::format("{}: {}", key, text));
    } else {
      parts.push_back(member.is_structured() ? fmt::format("({})", text) : text);
    }
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace sinew::report
