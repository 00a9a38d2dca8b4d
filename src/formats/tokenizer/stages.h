#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "formats/tokenizer/bpe.h"

/// The stages of a tokenizer.json around its model. Each reader takes that stage's description,
/// which may be null, and refuses by name what it does not implement. `source` names the file.
namespace sinew::tokenizing {

using Normalizer = std::function<void(std::string&)>;
std::vector<Normalizer> read_normalizers(const Json& stage, std::string_view source);

struct Piece {
  std::string text;
  /// Whether nothing, not even an added token, comes before it.
  bool first = false;
};

/// Appends the parts of a piece, none of them empty.
using PreTokenizer = std::function<void(const Piece&, std::vector<Piece>&)>;
std::vector<PreTokenizer> read_pre_tokenizers(const Json& stage, std::string_view source);

/// The special tokens around every text.
struct Frame {
  Ids before;
  Ids after;
};
Frame read_post_processor(const Json& stage, std::string_view source);

[[noreturn]] void refuse_stage(std::string_view source, std::string_view kind,
                               std::string_view name, std::string_view supported);

}  // namespace sinew::tokenizing
