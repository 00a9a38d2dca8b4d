#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "base/text.h"
#include "support/support.h"

namespace sinew::test {

/// A path from the checkout's root.
inline fs::path source_file(const fs::path& relative) {
  return (fixture("../..") / relative).lexically_normal();
}

inline std::vector<std::string> split_at(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

/// What stands between each pair of backticks.
inline std::vector<std::string> code_spans(const std::string& text) {
  const std::vector<std::string> parts = split_at(text, '`');
  std::vector<std::string> spans;
  for (std::size_t i = 1; i < parts.size(); i += 2) spans.push_back(parts[i]);
  return spans;
}

struct MarkdownPage {
  /// All that is outside fenced blocks, as one line.
  std::string prose;
  std::vector<std::string> headings;
  /// The lines of fenced blocks, with those that a backslash continues joined.
  std::vector<std::string> code_lines;

  explicit MarkdownPage(const std::string& text) {
    bool is_fenced = false;
    for (const std::string& line : split_at(replace_all(text, "\\\n", " "), '\n')) {
      if (trim(line).starts_with("```")) {
        is_fenced = !is_fenced;
      } else if (is_fenced) {
        code_lines.push_back(line);
      } else {
        prose += line + " ";
        if (line.starts_with('#')) headings.push_back(line.substr(line.find(' ') + 1));
      }
    }
  }
};

}  // namespace sinew::test
