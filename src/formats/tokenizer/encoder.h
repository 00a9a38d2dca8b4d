#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "base/json.h"
#include "formats/tokenizer/stages.h"

namespace sinew::tokenizing {

inline constexpr std::string_view kJsonName = "tokenizer.json";
inline constexpr std::string_view kSentencePieceName = "tokenizer.model";
inline constexpr std::string_view kConfigName = "tokenizer_config.json";

/// What either form of tokenizer file is read into.
struct Encoder {
  /// Appends the ids of valid UTF-8 text. Thread-safe.
  std::function<void(std::string_view, Ids&)> encode;
  Frame frame;
  bool truncate_left = false;
  std::int64_t pad_id = 0;
  std::int64_t vocabulary_size = 0;
};

/// `config` is the tokenizer_config.json, an empty object if there is none. `source` names the
/// tokenizer's file in errors.
Encoder read_tokenizer_json(std::string_view bytes, const Json& config, std::string_view source);
Encoder read_sentencepiece(std::string_view bytes, const Json& config, std::string_view source);

/// The contents of a tokenizer's files, by name.
using Files = std::map<std::string, std::string, std::less<>>;

/// See Tokenizer::from_words.
Files word_tokenizer_files(std::span<const std::string> texts);

/// A tokenizer_config.json under which transformers reads a vocabulary as PaliGemma's.
std::string gemma_config();

}  // namespace sinew::tokenizing
