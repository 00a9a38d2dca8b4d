#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tokenizer/bpe.h"

namespace sinew::tokenizing {

struct AddedToken {
  std::string content;
  std::int64_t id = 0;
  /// Whether it swallows the white space on that side.
  bool strip_left = false;
  bool strip_right = false;
  /// Whether it is looked for after the normalizers have run.
  bool normalized = false;
};

/// Tokens that are cut out of the text whole, before the model sees it.
class AddedTokens {
 public:
  /// `spelling` is the text to look for. It must not be empty.
  void add(std::string_view spelling, const AddedToken& token);

  /// Appends the id of each leftmost, longest match, and passes the non-empty stretches between
  /// them to `encode_between`, with whether that stretch starts the text.
  void encode(std::string_view text, Ids& ids,
              const std::function<void(std::string_view, bool)>& encode_between) const;

 private:
  /// A trie over bytes, whose root is the first node.
  struct Node {
    std::map<char, std::size_t> children;
    std::optional<std::size_t> token;
  };

  std::vector<Node> nodes_ = std::vector<Node>(1);
  std::vector<AddedToken> tokens_;
};

}  // namespace sinew::tokenizing
