#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/options.h"

namespace sinew {

/// An option that has a syntax of its own. `Options::add` copies it, so it may be a local.
struct ConvertedOption {
  /// What `--help` calls the value: "LIST".
  std::string type;
  /// Gets a flag's text or a file's value, and the option's spelling for messages.
  std::function<void(const Json& value, std::string_view what)> set;
  /// A value that `set` reads back.
  std::function<Json()> get;
};

template <>
inline Option& Options::add(std::string_view name, ConvertedOption& field, std::string_view help) {
  Option& option = declare(Option::Kind::kField, name, help);
  option.type_ = field.type;
  option.set_ = field.set;
  option.get_ = field.get;
  return option;
}

}  // namespace sinew
