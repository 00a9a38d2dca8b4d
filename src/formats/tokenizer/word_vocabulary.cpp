#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/text.h"
#include "formats/tokenizer/encoder.h"
#include "formats/tokenizer/utf8.h"

namespace sinew::tokenizing {
namespace {

constexpr std::array<std::string_view, 5> kGemmaSpecials = {"<pad>", "<eos>", "<bos>", "<unk>",
                                                            "<mask>"};
/// Characters, then words, then labels are added until the vocabulary has these sizes.
constexpr std::size_t kCharacterLimit = 2048;
constexpr std::size_t kWordLimit = 3968;
constexpr std::size_t kVocabularyLimit = 4096;
constexpr std::size_t kMaxWordBytes = 64;

using Counts = std::map<std::string, std::int64_t>;

struct Census {
  Counts characters;
  /// Runs of letters, each with its leading space.
  Counts words;
  /// A word that ends in a colon, with the punctuation before it: ", State:".
  Counts labels;
};

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

bool is_letter(char byte) {
  return static_cast<unsigned char>(byte) >= 0x80 || (byte >= 'a' && byte <= 'z') ||
         (byte >= 'A' && byte <= 'Z');
}

void take_census(std::string_view text, Census& census) {
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view character = first_character(rest);
    ++census.characters[std::string(character)];
    rest.remove_prefix(character.size());
  }
  std::size_t punctuation = 0;
  for (std::size_t begin = 0; begin < text.size();) {
    if (!is_letter(text[begin])) {
      if (is_digit(text[begin++])) punctuation = begin;
      continue;
    }
    std::size_t end = begin;
    while (end < text.size() && is_letter(text[end])) ++end;
    if (begin > punctuation && text[begin - 1] == ' ') --begin;
    ++census.words[std::string(text.substr(begin, end - begin))];
    if (text.substr(end).starts_with(':')) {
      end += text.substr(end) == ": " ? 2 : 1;
      ++census.labels[std::string(text.substr(punctuation, end - punctuation))];
    }
    punctuation = begin = end;
  }
}

/// The keys as the model sees them, the most frequent first.
std::vector<std::string> by_frequency(const Counts& counts) {
  std::vector<std::pair<std::int64_t, std::string>> ranked;
  for (const auto& [text, count] : counts) {
    if (text.size() <= kMaxWordBytes) ranked.emplace_back(-count, text);
  }
  std::ranges::sort(ranked);
  std::vector<std::string> texts;
  texts.reserve(ranked.size());
  for (const auto& [count, text] : ranked) texts.push_back(replace_all(text, " ", kSpaceMark));
  return texts;
}

class VocabularyBuilder {
 public:
  VocabularyBuilder() {
    for (const std::string_view special : kGemmaSpecials) add(std::string(special));
    for (int byte = 0; byte < 256; ++byte) add(byte_token(static_cast<unsigned char>(byte)));
    first_text_id_ = model_.size();
    model_.settings.byte_fallback = true;
  }

  void add(const std::string& token, std::size_t limit = kVocabularyLimit) {
    if (tokens_.size() >= limit || model_.find(token)) return;
    model_.add_token(token, static_cast<std::int32_t>(tokens_.size()));
    tokens_.push_back(token);
  }

  /// Adds merges until `run` is one token, if there is room. A new merge ranks last, so it applies
  /// only where no older one does, and cannot break a run that is whole already.
  void make_whole(const std::string& run, std::size_t limit = kVocabularyLimit) {
    for (Ids ids = encode(run); ids.size() > 1; ids = encode(run)) {
      const bool has_bytes = std::ranges::min(ids) < first_text_id_;
      if (has_bytes || tokens_.size() + ids.size() - 1 > limit) return;
      const std::array<std::string, 2> pair = {tokens_[ids[0]], tokens_[ids[1]]};
      add(pair[0] + pair[1]);
      model_.add_merge(pair[0], pair[1]);
      merges_.push_back(pair);
    }
  }

  [[nodiscard]] nlohmann::json model_json() const {
    nlohmann::json vocabulary;
    for (std::size_t id = 0; id < tokens_.size(); ++id) vocabulary[tokens_[id]] = id;
    return {{"type", "BPE"},         {"unk_token", "<unk>"}, {"fuse_unk", true},
            {"byte_fallback", true}, {"vocab", vocabulary},  {"merges", merges_}};
  }

 private:
  [[nodiscard]] Ids encode(std::string_view run) const {
    Ids ids;
    model_.encode(run, ids);
    return ids;
  }

  Bpe model_;
  std::vector<std::string> tokens_;
  std::vector<std::array<std::string, 2>> merges_;
  std::int64_t first_text_id_;
};

/// All of a Gemma tokenizer.json but its model.
nlohmann::json gemma_stages() {
  nlohmann::json file = nlohmann::json::parse(R"({
    "version": "1.0",
    "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"},
    "post_processor": {
      "type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<bos>", "type_id": 0}},
                 {"Sequence": {"id": "A", "type_id": 0}}],
      "pair": [{"SpecialToken": {"id": "<bos>", "type_id": 0}},
               {"Sequence": {"id": "A", "type_id": 0}},
               {"SpecialToken": {"id": "<bos>", "type_id": 1}},
               {"Sequence": {"id": "B", "type_id": 1}}],
      "special_tokens": {"<bos>": {"id": "<bos>", "ids": [2], "tokens": ["<bos>"]}}},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "},
      {"type": "ByteFallback"}, {"type": "Fuse"}]}})");
  for (std::size_t id = 0; id < kGemmaSpecials.size(); ++id) {
    file["added_tokens"].push_back({{"id", id},
                                    {"content", kGemmaSpecials.at(id)},
                                    {"single_word", false},
                                    {"lstrip", false},
                                    {"rstrip", false},
                                    {"normalized", false},
                                    {"special", true}});
  }
  return file;
}

}  // namespace

std::string gemma_config() {
  return dump_json({{"tokenizer_class", "GemmaTokenizer"}, {"add_bos_token", true}}, 2) + "\n";
}

Files word_tokenizer_files(std::span<const std::string> texts) {
  Census census;
  for (const std::string& text : texts) take_census(replace_all(text, kSpaceMark, " "), census);

  VocabularyBuilder builder;
  const std::string space(kSpaceMark);
  builder.add(space);
  for (const char start : std::string_view("0123456789-")) {
    builder.add({start});
    builder.make_whole(space + start);
  }
  for (const auto& character : by_frequency(census.characters)) {
    builder.add(character, kCharacterLimit);
  }
  for (const auto& word : by_frequency(census.words)) builder.make_whole(word, kWordLimit);
  for (const auto& label : by_frequency(census.labels)) builder.make_whole(label);

  nlohmann::json file = gemma_stages();
  file["model"] = builder.model_json();
  return {{std::string(kJsonName), file.dump() + "\n"}, {std::string(kConfigName), gemma_config()}};
}

}  // namespace sinew::tokenizing
