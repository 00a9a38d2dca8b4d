#include "policies/name_pattern.h"

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <regex>

#include "base/error.h"

namespace sinew {
namespace {

struct MatchTooSlow : std::exception {};

/// Reads a name for the matcher, and ends its backtracking once a budget of comparisons is spent.
struct MeteredCursor {
  // NOLINTBEGIN(readability-identifier-naming): the standard library names these.
  using iterator_category = std::bidirectional_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;
  // NOLINTEND(readability-identifier-naming)

  const char* place = nullptr;
  std::int64_t* budget = nullptr;

  const char& operator*() const { return *place; }
  MeteredCursor& operator++() { return *this = {place + 1, budget}; }
  MeteredCursor& operator--() { return *this = {place - 1, budget}; }
  MeteredCursor operator++(int) { return {place++, budget}; }
  MeteredCursor operator--(int) { return {place--, budget}; }
  bool operator==(const MeteredCursor& other) const {
    if (budget != nullptr && --*budget < 0) throw MatchTooSlow();
    return place == other.place;
  }
};

}  // namespace

NamePattern name_pattern(const std::string& expression, std::string_view what) {
  // The library recurses over the expression, so its length is bounded for the stack's sake.
  constexpr std::size_t kLongestExpression = 4096;
  constexpr std::int64_t kMostComparisons = 1'000'000;
  if (expression.size() > kLongestExpression) {
    fail("{} has {} characters, and at most {} are read. Shorten it.", what, expression.size(),
         kLongestExpression);
  }
  std::regex compiled;
  try {
    compiled.assign(expression, std::regex::ECMAScript);
  } catch (const std::regex_error& error) {
    fail(
        "{}: \"{}\" is not a regular expression that Sinew reads ({}). Look-behinds, named groups "
        "and inline flags are not supported.",
        what, expression, error.what());
  }
  return [compiled, expression, source = std::string(what)](const std::string& name) {
    std::int64_t budget = kMostComparisons;
    try {
      return std::regex_match(MeteredCursor{name.data(), &budget},
                              MeteredCursor{name.data() + name.size(), &budget}, compiled);
    } catch (const MatchTooSlow&) {
      fail("{}: \"{}\" takes too long to match. Write it with fewer repeats inside repeats.",
           source, expression);
    }
  };
}

}  // namespace sinew
