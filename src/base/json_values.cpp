// The conversions behind `json_as`. Flags and YAML give every scalar as text, and people write 10.0
// for 10, so each type accepts all of its unambiguous spellings.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/json.h"
#include "base/text.h"

namespace sinew {
namespace {

[[noreturn]] void fail_to_convert(const Json& value, std::string_view what,
                                  std::string_view expected) {
  constexpr std::size_t kLongestShown = 80;
  std::string shown = dump_json(value);
  if (shown.size() > kLongestShown) shown = shown.substr(0, kLongestShown) + "...";
  fail("{} must be {}, but is {}.", what, expected, shown);
}

/// Takes a leading plus and Python's 100_000 too.
template <class T>
std::optional<T> parse_number(const Json& value) {
  if (!value.is_string()) return std::nullopt;
  std::string text(trim(value.get_ref<const std::string&>()));
  if (text.starts_with('+')) text.erase(0, 1);
  std::erase(text, '_');
  T number{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || stop != end) return std::nullopt;
  return number;
}

std::optional<double> real_of(const Json& value) {
  return value.is_number() ? value.get<double>() : parse_number<double>(value);
}

/// A list or map typed in a flag: JSON, a Python tuple, or what a shell leaves of them once it has
/// eaten the quotes, which is YAML.
Json parse_collection(const Json& value, std::string_view what) {
  if (!value.is_string()) return value;
  std::string text(trim(value.get_ref<const std::string&>()));
  if (text.starts_with('(') && text.ends_with(')')) {
    text = "[" + text.substr(1, text.size() - 2) + "]";
  }
  if (!text.starts_with('[') && !text.starts_with('{')) return value;
  try {
    return parse_json(text, what);
  } catch (const Error&) {
    return parse_yaml(text, what);
  }
}

}  // namespace

const Json& json_member(const Json& object, std::string_view key, std::string_view source) {
  if (!object.is_object()) fail_to_convert(object, source, "an object");
  const auto member = object.find(key);
  if (member == object.end())
    fail("{} lacks the key \"{}\". Add it, or restore the file.", source, key);
  return *member;
}

namespace json_detail {

bool to_bool(const Json& value, std::string_view what) {
  if (value.is_boolean()) return value.get<bool>();
  if (const auto number = real_of(value); number == 0.0 || number == 1.0) return number == 1.0;
  if (value.is_string()) {
    const std::string word = lower_case(trim(value.get_ref<const std::string&>()));
    if (word == "true" || word == "yes" || word == "on") return true;
    if (word == "false" || word == "no" || word == "off") return false;
  }
  fail_to_convert(value, what, "true or false");
}

std::int64_t to_integer(const Json& value, std::string_view what) {
  constexpr double kLargestExact = 9007199254740992.0;
  if (value.is_number_integer() &&
      (!value.is_number_unsigned() || std::in_range<std::int64_t>(value.get<std::uint64_t>()))) {
    return value.get<std::int64_t>();
  }
  if (const auto number = parse_number<std::int64_t>(value)) return *number;
  const auto real = real_of(value);
  if (!real || *real != std::trunc(*real) || std::abs(*real) > kLargestExact) {
    fail_to_convert(value, what, "a whole number that fits 64 bits");
  }
  return static_cast<std::int64_t>(*real);
}

double to_real(const Json& value, std::string_view what) {
  const auto real = real_of(value);
  if (!real) fail_to_convert(value, what, "a number");
  return *real;
}

std::string to_text(const Json& value, std::string_view what) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_number() && !value.is_boolean()) fail_to_convert(value, what, "text");
  return dump_json(value);
}

Json to_list(const Json& value, std::string_view what) {
  Json list = parse_collection(value, what);
  if (!list.is_array()) fail_to_convert(value, what, "a list such as [1,2]");
  return list;
}

Json to_map(const Json& value, std::string_view what) {
  Json map = parse_collection(value, what);
  if (!map.is_object()) fail_to_convert(value, what, R"(a map such as '{"a": "b"}')");
  return map;
}

bool means_null(const Json& value) {
  if (!value.is_string()) return value.is_null();
  const std::string word = lower_case(trim(value.get_ref<const std::string&>()));
  return word == "null" || word == "none" || word == "~";
}

}  // namespace json_detail
}  // namespace sinew
