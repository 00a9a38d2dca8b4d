#include <algorithm>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "formats/tokenizer/added_tokens.h"
#include "formats/tokenizer/encoder.h"
#include "formats/tokenizer/utf8.h"

namespace sinew::tokenizing {
namespace {

/// Unlike `Json`, it finds a key among a vocabulary's thousands quickly.
using SortedJson = nlohmann::json;

constexpr int kMaxNesting = 64;
constexpr std::int64_t kMaxId = std::int64_t{1} << 24U;
constexpr std::size_t kMaxAddedTokenBytes = 1024;

struct Pipeline {
  std::string source;
  AddedTokens raw_tokens;
  std::vector<Normalizer> normalizers;
  AddedTokens normalized_tokens;
  std::vector<PreTokenizer> pre_tokenizers;
  Bpe model;

  /// Each stage works on what the last has inserted, so a few could make a text of any size.
  void check_growth(std::size_t bytes_before, std::size_t bytes) const {
    constexpr std::size_t kMostGrowth = 16;
    constexpr std::size_t kAllowance = 256;
    if (bytes <= (kMostGrowth * bytes_before) + kAllowance) return;
    fail("{}: its stages make a text more than {} times as long. Check that it is the right file",
         source, kMostGrowth);
  }

  [[nodiscard]] std::string normalize(std::string text) const {
    const std::size_t bytes_before = text.size();
    for (const Normalizer& step : normalizers) {
      step(text);
      check_growth(bytes_before, text.size());
    }
    return text;
  }

  void encode_words(Piece piece, Ids& ids) const {
    const std::size_t bytes_before = piece.text.size();
    std::vector<Piece> pieces;
    pieces.push_back(std::move(piece));
    for (const PreTokenizer& step : pre_tokenizers) {
      std::vector<Piece> parts;
      for (const Piece& whole : pieces) step(whole, parts);
      pieces = std::move(parts);
      std::size_t bytes = 0;
      for (const Piece& part : pieces) bytes += part.text.size();
      check_growth(bytes_before, bytes);
    }
    for (const Piece& word : pieces) model.encode(word.text, ids);
  }

  void encode(std::string_view text, Ids& ids) const {
    raw_tokens.encode(text, ids, [&](std::string_view raw, bool raw_first) {
      normalized_tokens.encode(
          normalize(std::string(raw)), ids, [&](std::string_view normal, bool first) {
            encode_words({.text = std::string(normal), .first = raw_first && first}, ids);
          });
    });
  }
};

bool nests_within(const SortedJson& value, int levels) {
  if (!value.is_structured()) return true;
  return levels > 0 && std::ranges::all_of(value, [&](const SortedJson& member) {
           return nests_within(member, levels - 1);
         });
}

SortedJson parse_document(std::string_view bytes, std::string_view source) {
  SortedJson document;
  try {
    document = SortedJson::parse(bytes);
  } catch (const SortedJson::exception& error) {
    fail("{} is not complete, valid JSON ({:.200}). Download or copy it again", source,
         error.what());
  }
  if (!nests_within(document, kMaxNesting)) {
    fail("{} nests deeper than {} levels", source, kMaxNesting);
  }
  if (!document.contains("model") || !document["model"].is_object()) {
    fail("{} has no \"model\", so it is not a tokenizer.json", source);
  }
  return document;
}

/// A merge is ["a", "b"], or "a b" in older files.
bool add_listed_merge(const SortedJson& merge, Bpe& model) {
  if (merge.is_string()) {
    const std::string_view text = merge.get_ref<const std::string&>();
    const std::size_t space = text.find(' ');
    return space != std::string_view::npos &&
           model.add_merge(text.substr(0, space), text.substr(space + 1));
  }
  return merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string() &&
         model.add_merge(merge[0].get_ref<const std::string&>(),
                         merge[1].get_ref<const std::string&>());
}

/// Takes the vocabulary and merges out of `description`.
Bpe take_tables(SortedJson& description, std::string_view source) {
  const SortedJson vocabulary = std::exchange(description["vocab"], {});
  const SortedJson merges = std::exchange(description["merges"], {});
  const auto type = json_get_or<std::string>(Json(description), "type", "BPE", source);
  if (type != "BPE") refuse_stage(source, "model", type, "BPE, and any SentencePiece .model file");
  if (!vocabulary.is_object() || vocabulary.empty() || !merges.is_array()) {
    fail(R"({}: a BPE model needs a "vocab" object and a "merges" list)", source);
  }
  Bpe model;
  model.reserve(vocabulary.size(), merges.size());
  for (const auto& [text, id] : vocabulary.get_ref<const SortedJson::object_t&>()) {
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= kMaxId) {
      fail("{}: the id of \"{}\" must be a whole number below {}", source, text, kMaxId);
    }
    model.add_token(text, id.get<std::int32_t>());
  }
  for (const SortedJson& merge : merges) {
    if (!add_listed_merge(merge, model)) {
      fail("{}: the merge {:.80} does not join two tokens into a third", source, merge.dump());
    }
  }
  return model;
}

Bpe::Settings read_settings(const Json& description, const Bpe& model, std::string_view source) {
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!json_get_or<std::string>(description, key, "", source).empty()) {
      refuse_stage(source, "BPE setting", key, "BPE without affixes");
    }
  }
  if (json_get_or(description, "dropout", 0.0, source) != 0) {
    refuse_stage(source, "BPE setting", "dropout", "BPE without dropout");
  }
  return {.byte_fallback = json_get_or(description, "byte_fallback", false, source),
          .unknown_id = model.find(json_get_or<std::string>(description, "unk_token", "", source)),
          .fuse_unknown = json_get_or(description, "fuse_unk", false, source),
          .whole_words = json_get_or(description, "ignore_merges", false, source)};
}

/// A token is its text, or an object with "content".
std::string token_text(const Json& token, std::string_view source) {
  return token.is_object() ? json_get<std::string>(token, "content", source)
                           : json_as<std::string>(token, source);
}

void name_default_tokens(Json& config, const Json& defaults) {
  for (const auto& [key, token] : defaults.items()) {
    if (!config.contains(key)) config[key] = token;
  }
}

/// For a named class, transformers 5 keeps the file's vocabulary and post-processor but builds the
/// other stages anew. SmolVLM2's file, for one, splits off digits, and its class does not.
void apply_class(Json& file, Json& config, std::string_view source) {
  auto name = json_get_or<std::string>(config, "tokenizer_class", "TokenizersBackend", kConfigName);
  if (name.ends_with("Fast")) name.resize(name.size() - std::string_view("Fast").size());
  if (name == "TokenizersBackend" || name == "PreTrainedTokenizer") return;

  file["normalizer"] = nullptr;
  file["pre_tokenizer"] = nullptr;
  file["model"] = {{"byte_fallback", true}, {"fuse_unk", true}};
  if (config.contains("added_tokens_decoder")) file["added_tokens"] = nullptr;
  if (name == "GemmaTokenizer") {
    name_default_tokens(config, {{"bos_token", "<bos>"},
                                 {"eos_token", "<eos>"},
                                 {"unk_token", "<unk>"},
                                 {"pad_token", "<pad>"},
                                 {"mask_token", "<mask>"}});
    file["normalizer"] = {
        {"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", kSpaceMark}};
    if (const Json& unknown = config["unk_token"]; !unknown.is_null()) {
      file["model"]["unk_token"] = token_text(unknown, kConfigName);
    }
  } else if (name == "GPT2Tokenizer") {
    const char* end = "<|endoftext|>";
    name_default_tokens(config, {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}});
    file["pre_tokenizer"] = {
        {"type", "ByteLevel"},
        {"add_prefix_space", json_get_or(config, "add_prefix_space", false, kConfigName)}};
    file["model"] = Json::object();
  } else if (name == "LlamaTokenizer") {
    name_default_tokens(config,
                        {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}});
    const char* scheme = json_get_or(config, "legacy", false, kConfigName) ? "always" : "first";
    if (!json_get_or(config, "add_prefix_space", true, kConfigName)) scheme = "never";
    file["pre_tokenizer"] = {{"type", "Metaspace"},
                             {"replacement", kSpaceMark},
                             {"prepend_scheme", scheme},
                             {"split", false}};
  } else {
    refuse_stage(source, "tokenizer_class", name,
                 "GemmaTokenizer, GPT2Tokenizer, LlamaTokenizer, TokenizersBackend");
  }
}

/// The tokens that the config names, in the order in which transformers gives ids to new ones.
std::vector<Json> named_tokens(const Json& config) {
  std::vector<Json> tokens;
  const auto add = [&](const Json& token) {
    if (token.is_string() || token.contains("content")) tokens.push_back(token);
  };
  for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    add(config.value(fmt::format("{}_token", role), Json()));
  }
  for (const auto& [key, token] : config.items()) {
    if (key.ends_with("_token")) add(token);
  }
  for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
    if (!config.contains(key)) continue;
    for (const Json& token : config[key]) add(token);
    break;
  }
  return tokens;
}

AddedToken read_added_token(const Json& token, std::string_view source) {
  AddedToken added{.content = token_text(token, source)};
  if (added.content.size() > kMaxAddedTokenBytes) {
    fail("{}: an added token is longer than {} bytes", source, kMaxAddedTokenBytes);
  }
  if (!token.is_object()) return added;
  if (json_get_or(token, "single_word", false, source)) {
    refuse_stage(source, "added token setting", "single_word", "lstrip, rstrip, normalized");
  }
  added.strip_left = json_get_or(token, "lstrip", false, source);
  added.strip_right = json_get_or(token, "rstrip", false, source);
  added.normalized =
      json_get_or(token, "normalized", !json_get_or(token, "special", false, source), source);
  return added;
}

/// The added tokens by content. As in `tokenizers`, the ids in the files only give their order: a
/// token that the model lacks takes the next free id.
std::map<std::string, AddedToken> read_added_tokens(const Json& file, const Json& config,
                                                    const Bpe& model, std::string_view source) {
  std::map<std::int64_t, AddedToken> listed;
  for (const Json& token : json_get_or<std::vector<Json>>(file, "added_tokens", {}, source)) {
    listed[json_get<std::int64_t>(token, "id", source)] = read_added_token(token, source);
  }
  for (const auto& [id, token] :
       json_get_or<std::map<std::string, Json>>(config, "added_tokens_decoder", {}, kConfigName)) {
    listed[json_as<std::int64_t>(Json(id), kConfigName)] = read_added_token(token, kConfigName);
  }
  std::map<std::string, AddedToken> tokens;
  std::int64_t next_id = model.size();
  const auto add = [&](AddedToken token) {
    if (token.content.empty() || tokens.contains(token.content)) return;
    const auto known = model.find(token.content);
    token.id = known ? *known : next_id++;
    tokens.emplace(token.content, token);
  };
  for (const auto& [id, token] : listed) add(token);
  for (const Json& token : named_tokens(config)) add(read_added_token(token, kConfigName));
  return tokens;
}

}  // namespace

Encoder read_tokenizer_json(std::string_view bytes, const Json& config, std::string_view source) {
  SortedJson document = parse_document(bytes, source);
  const auto pipeline = std::make_shared<Pipeline>();
  pipeline->source = source;
  pipeline->model = take_tables(document["model"], source);
  Json file(document);
  Json settings = config;
  if (file["padding"].contains("pad_token")) {
    name_default_tokens(settings, {{"pad_token", file["padding"]["pad_token"]}});
  }
  apply_class(file, settings, source);
  pipeline->model.settings = read_settings(file["model"], pipeline->model, source);
  pipeline->normalizers = read_normalizers(file["normalizer"], source);
  pipeline->pre_tokenizers = read_pre_tokenizers(file["pre_tokenizer"], source);

  // transformers 5 ignores add_bos_token and add_eos_token beside a tokenizer.json.
  Encoder encoder{
      .encode = [pipeline](std::string_view text, Ids& ids) { pipeline->encode(text, ids); },
      .frame = read_post_processor(file["post_processor"], source),
      .vocabulary_size = pipeline->model.size()};
  encoder.truncate_left =
      json_get_or<std::string>(file["truncation"], "direction", "", source) == "Left";
  const std::string pad =
      settings["pad_token"].is_null() ? "" : token_text(settings["pad_token"], kConfigName);
  for (const auto& [content, token] : read_added_tokens(file, settings, pipeline->model, source)) {
    const std::string spelling = token.normalized ? pipeline->normalize(content) : content;
    if (!spelling.empty()) {
      (token.normalized ? pipeline->normalized_tokens : pipeline->raw_tokens).add(spelling, token);
    }
    if (content == pad) encoder.pad_id = token.id;
    encoder.vocabulary_size = std::max(encoder.vocabulary_size, token.id + 1);
  }
  return encoder;
}

}  // namespace sinew::tokenizing
