#pragma once

#include <c10/util/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sinew::tokenizing {

using Ids = std::vector<std::int64_t>;

/// Byte-pair encoding with ranked merges, as the `tokenizers` package does it.
class Bpe {
 public:
  /// What becomes of text that the vocabulary lacks.
  struct Settings {
    /// Spell an unknown character with the tokens <0x00> .. <0xFF>.
    bool byte_fallback = false;
    /// Otherwise give this token; without one the character is dropped.
    std::optional<std::int32_t> unknown_id;
    /// One unknown token for a run of unknown characters.
    bool fuse_unknown = false;
    /// A word that is itself a token is not merged from its characters.
    bool whole_words = false;
  };
  Settings settings;

  void reserve(std::size_t tokens, std::size_t merges);
  void add_token(std::string text, std::int32_t id);
  /// Adds a merge that ranks below all earlier ones. False if `left`, `right` or their
  /// concatenation is not a token.
  bool add_merge(std::string_view left, std::string_view right);

  [[nodiscard]] std::optional<std::int32_t> find(std::string_view text) const;
  /// One more than the highest id.
  [[nodiscard]] std::int64_t size() const { return size_; }

  /// Appends the ids of valid UTF-8 `word`, in time n log n.
  void encode(std::string_view word, Ids& ids) const;

 private:
  struct Merge {
    std::int32_t rank;
    std::int32_t id;
  };

  [[nodiscard]] std::vector<std::int32_t> spell(std::string_view word) const;
  bool spell_bytes(std::string_view character, std::vector<std::int32_t>& symbols) const;
  [[nodiscard]] const Merge* find_merge(std::int32_t left, std::int32_t right) const;

  ska::flat_hash_map<std::string, std::int32_t> tokens_;
  ska::flat_hash_map<std::uint64_t, Merge> merges_;
  std::int32_t next_rank_ = 0;
  std::int64_t size_ = 0;
};

/// "<0x0A>" for a line feed.
std::string byte_token(unsigned char byte);

}  // namespace sinew::tokenizing
