#include "formats/tokenizer/encoder.h"

namespace sinew::tokenizing {

Encoder read_sentencepiece(std::string_view /*bytes*/, const Json& /*config*/,
                           std::string_view source) {
  fail(
      "{} is a SentencePiece model. Use its tokenizer.json, or build Sinew with "
      "-DSINEW_WITH_SENTENCEPIECE=ON",
      source);
}

}  // namespace sinew::tokenizing
