#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.h"

namespace sinew {

/// The flags that come with one value of `--policy.type` or `--env.type`.
struct TypeSettings {
  std::string type;
  std::vector<Declaration> flags;
};

/// What `settings.describe` declares under `group.`, with the values of `settings` as defaults.
template <class Settings>
std::vector<Declaration> declarations_of(std::string_view group, Settings settings) {
  Options options;
  options.group(group, settings);
  return options.declarations();
}

/// The list that `--help` prints.
std::string format_help(std::span<const Declaration> declarations);

}  // namespace sinew
