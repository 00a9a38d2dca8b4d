#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace sinew {

/// A value of a pickle. Where Python would import a name or call it, the value only says so.
struct Pickled {
  enum class Kind : std::uint8_t {
    kNone,
    /// Also True and False.
    kInteger,
    kFloat,
    kText,
    kBytes,
    kTuple,
    kList,
    /// `items` holds keys and values in turn.
    kDict,
    /// `text` is "MODULE.NAME".
    kName,
    /// `text` is the name called, `items` its arguments, and `state` what the result was given.
    kCall,
    /// A reference to data outside the pickle, which `items` describes.
    kReference,
  };

  Kind kind = Kind::kNone;
  std::int64_t integer = 0;
  double real = 0;
  std::string text;
  /// A value may hold itself, so walk these to a bounded depth.
  std::vector<const Pickled*> items;
  const Pickled* state = nullptr;
};

/// Reads Python's pickle format, protocols 2 to 5, as plain data. It has no means to run anything.
class Pickle {
 public:
  static constexpr std::size_t kMaxInstructions = 2'000'000;

  /// `source` names the file in errors.
  Pickle(std::string_view bytes, const fs::path& source);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  [[nodiscard]] const Pickled& root() const { return *root_; }

 private:
  std::deque<Pickled> values_;
  const Pickled* root_;
};

}  // namespace sinew
