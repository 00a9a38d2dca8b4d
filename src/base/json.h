#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace sinew {

/// Keeps the order of keys: a checkpoint's camera order is the order of its features.
/// Looking up a key takes linear time, so use nlohmann::json for objects with thousands.
using Json = nlohmann::ordered_json;

/// Parses JSON as people and Python save it: a BOM, UTF-16, CRLF, comments, trailing commas,
/// True, False, None, NaN and Infinity. `source` names the text in errors. Nesting ends at 64.
Json parse_json(std::string_view text, std::string_view source);
Json read_json(const fs::path& path);
/// One value per non-blank line.
std::vector<Json> read_json_lines(const fs::path& path);
/// YAML as a tree whose scalars are all strings or null, which `json_as` converts as needed.
Json parse_yaml(std::string_view text, std::string_view source);

/// Text for `value`, in which invalid UTF-8 is replaced. A negative indent gives one line.
std::string dump_json(const Json& value, int indent = -1);
void write_json(const fs::path& path, const Json& value, Durability durability = Durability::kDisk);

/// `value` as a T, accepting every unambiguous spelling: 10.0 or "10" for an integer, "True" or 1
/// for a boolean, "[1, 2]" for a list. `what` names the value in errors ("info.json: fps").
/// T is bool, an arithmetic type, string, path, Json, or an optional, vector, array or map of them.
template <class T>
T json_as(const Json& value, std::string_view what);

/// The member `key` of `object`, which must be there. `source` names the object in errors.
const Json& json_member(const Json& object, std::string_view key, std::string_view source);

template <class T>
T json_get(const Json& object, std::string_view key, std::string_view source) {
  return json_as<T>(json_member(object, key, source), fmt::format("{}: {}", source, key));
}

/// As `json_get`, with `fallback` for a member that is absent or null.
template <class T>
T json_get_or(const Json& object, std::string_view key, T fallback, std::string_view source) {
  const auto member = object.find(key);
  if (member == object.end() || member->is_null()) return fallback;
  return json_get<T>(object, key, source);
}

namespace json_detail {

bool to_bool(const Json& value, std::string_view what);
std::int64_t to_integer(const Json& value, std::string_view what);
double to_real(const Json& value, std::string_view what);
std::string to_text(const Json& value, std::string_view what);
Json to_list(const Json& value, std::string_view what);
Json to_map(const Json& value, std::string_view what);
bool means_null(const Json& value);

template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
template <class T>
concept Map = std::same_as<T, std::map<std::string, typename T::mapped_type>>;
template <class T>
concept Array = std::same_as<T, std::array<typename T::value_type, std::tuple_size<T>::value>>;
template <class T>
concept Text = std::same_as<T, std::string> || std::same_as<T, fs::path>;

}  // namespace json_detail

template <class T>
T json_as(const Json& value, std::string_view what) {
  namespace detail = json_detail;
  if constexpr (std::same_as<T, Json>) {
    return value;
  } else if constexpr (std::same_as<T, bool>) {
    return detail::to_bool(value, what);
  } else if constexpr (std::integral<T>) {
    const std::int64_t number = detail::to_integer(value, what);
    if (!std::in_range<T>(number)) fail("{} is out of range: {}", what, number);
    return static_cast<T>(number);
  } else if constexpr (std::floating_point<T>) {
    return static_cast<T>(detail::to_real(value, what));
  } else if constexpr (detail::Text<T>) {
    return detail::to_text(value, what);
  } else if constexpr (detail::Optional<T>) {
    if (detail::means_null(value)) return std::nullopt;
    return json_as<typename T::value_type>(value, what);
  } else if constexpr (detail::Map<T>) {
    const Json members = detail::to_map(value, what);
    T map;
    for (const auto& [key, member] : members.items()) {
      map[key] = json_as<typename T::mapped_type>(member, fmt::format("{}.{}", what, key));
    }
    return map;
  } else {
    const Json items = detail::to_list(value, what);
    T list{};
    if constexpr (detail::Array<T>) {
      if (items.size() != list.size()) {
        fail("{} needs {} values, but has {}", what, list.size(), items.size());
      }
    } else {
      list.resize(items.size());
    }
    for (std::size_t i = 0; i < items.size(); ++i) {
      list[i] = json_as<typename T::value_type>(items[i], what);
    }
    return list;
  }
}

}  // namespace sinew
