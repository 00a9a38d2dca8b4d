#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace sinew {

/// Turns text into the ids that transformers' AutoTokenizer gives for the same files.
/// Copies are cheap and share their tables. Every method is thread-safe.
class Tokenizer {
 public:
  /// Reads a tokenizer.json, with the tokenizer_config.json beside it if there is one, or a
  /// SentencePiece .model file. In a folder, tokenizer.json is preferred. A stage that is not
  /// implemented is refused by name.
  static Tokenizer load(const fs::path& file_or_folder);

  /// A small byte-fallback BPE of PaliGemma's kind (pad 0, end 1, start 2) for models trained from
  /// scratch. Each word of `texts` becomes one token, the most frequent first, until the vocabulary
  /// is full; numbers stay one token per digit. The order of `texts` does not matter.
  static Tokenizer from_words(std::span<const std::string> texts);

  /// The ids of UTF-8 `text` with the special tokens, not padded. Tokens of the text beyond
  /// `max_length` in all are dropped from the side that the files name, by default the right.
  [[nodiscard]] std::vector<std::int64_t> encode(std::string_view text,
                                                 std::int64_t max_length) const;

  /// The id to pad with: 0 if the files name none.
  [[nodiscard]] std::int64_t pad_id() const;
  /// One more than the highest id.
  [[nodiscard]] std::int64_t vocabulary_size() const;

  /// Writes the tokenizer's files into `folder`, creating it. `load` reads that folder.
  void save(const fs::path& folder) const;

 private:
  struct State;
  explicit Tokenizer(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace sinew
