#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "envs/libero/bddl.h"

namespace sinew::libero {

/// A word in lower case, or a list in parentheses.
struct Expression {
  /// Empty in a list.
  std::string word;
  std::vector<Expression> items;
  Position position;

  [[nodiscard]] bool is_list() const { return word.empty(); }
};

/// The one list that a file holds. A semicolon begins a comment.
Expression parse_expression(std::string_view bytes, const fs::path& file);

}  // namespace sinew::libero
