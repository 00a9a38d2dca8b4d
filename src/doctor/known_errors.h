#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sinew::doctor {

struct KnownError {
  /// As in "fails with ...": "ACL error 500001".
  std::string name;
  /// Its likely causes, and what to try.
  std::string advice;
};

/// The error of a vendor's library, or of the loader, that `text` tells of.
std::optional<KnownError> recognise_error(std::string_view text);

struct KnownCard {
  /// "this is an Atlas 300I Duo, an inference card".
  std::string_view remark;
  std::string_view advice;
};

/// For a card, by its vendor's name for it, that is not made for training.
std::optional<KnownCard> recognise_inference_card(std::string_view name);

}  // namespace sinew::doctor
