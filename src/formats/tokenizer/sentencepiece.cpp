#include <sentencepiece_processor.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "formats/tokenizer/encoder.h"

namespace sinew::tokenizing {

Encoder read_sentencepiece(std::string_view bytes, const Json& config, std::string_view source) {
  const auto model = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (!model->LoadFromSerializedProto(bytes).ok()) {
    fail("{} is not a complete SentencePiece model. Download or copy it again", source);
  }
  Encoder encoder;
  encoder.encode = [model](std::string_view text, Ids& ids) {
    std::vector<int> pieces;
    const auto status = model->Encode(text, &pieces);
    if (!status.ok()) fail("SentencePiece cannot encode a text: {}", status.ToString());
    ids.insert(ids.end(), pieces.begin(), pieces.end());
  };
  if (json_get_or(config, "add_bos_token", true, kConfigName) && model->bos_id() >= 0) {
    encoder.frame.before = {model->bos_id()};
  }
  if (json_get_or(config, "add_eos_token", false, kConfigName) && model->eos_id() >= 0) {
    encoder.frame.after = {model->eos_id()};
  }
  encoder.pad_id = std::max(0, model->pad_id());
  encoder.vocabulary_size = model->GetPieceSize();
  return encoder;
}

}  // namespace sinew::tokenizing
