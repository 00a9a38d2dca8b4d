#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

namespace sinew::tokenizing {

struct Match {
  std::size_t begin;
  std::size_t end;
};

/// Finds the non-empty matches in valid UTF-8 text, in order. Thread-safe.
using Pattern = std::function<std::vector<Match>(std::string_view)>;

/// Compiles a regular expression as a tokenizer.json spells it. `source` names the file in errors.
Pattern compile_pattern(std::string_view expression, std::string_view source);

}  // namespace sinew::tokenizing
