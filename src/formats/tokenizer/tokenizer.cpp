#include "formats/tokenizer/tokenizer.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/entry.h"
#include "base/error.h"
#include "formats/tokenizer/encoder.h"
#include "formats/tokenizer/utf8.h"

namespace sinew {
namespace {

using tokenizing::kConfigName;
using tokenizing::kJsonName;
using tokenizing::kSentencePieceName;

constexpr std::string_view kSpecialTokensName = "special_tokens_map.json";
constexpr std::size_t kMaxTokenizerFileBytes = std::size_t{256} << 20U;
constexpr std::size_t kMaxTextBytes = std::size_t{16} << 20U;

fs::path find_tokenizer_file(const fs::path& file_or_folder) {
  std::error_code error;
  if (!fs::is_directory(file_or_folder, error)) return file_or_folder;
  for (const std::string_view name : {kJsonName, kSentencePieceName}) {
    if (entry_exists(file_or_folder / name)) return file_or_folder / name;
  }
  std::vector<fs::path> models;
  for (const auto& entry : fs::directory_iterator(file_or_folder, error)) {
    if (entry.path().extension() == ".model") models.push_back(entry.path());
  }
  if (models.size() != 1) {
    fail("{} holds no {} and {} SentencePiece .model files. Name the tokenizer's own file",
         file_or_folder, kJsonName, models.size());
  }
  return models.front();
}

Json read_tokenizer_config(const tokenizing::Files& files, const fs::path& folder) {
  Json config = Json::object();
  for (const std::string_view name : {kConfigName, kSpecialTokensName}) {
    const auto file = files.find(name);
    // The newer list of added tokens replaces the older file.
    if (file == files.end() || config.contains("added_tokens_decoder")) continue;
    const Json values = parse_json(file->second, (folder / name).string());
    if (!values.is_object()) fail("{} must hold a JSON object", folder / name);
    config.update(values);
  }
  return config;
}

void require_tokenizable(std::string_view text) {
  if (text.size() > kMaxTextBytes) {
    fail("a text of {} bytes is too long to tokenize: the limit is {}", text.size(), kMaxTextBytes);
  }
  if (const auto at = tokenizing::find_invalid_utf8(text); at != std::string_view::npos) {
    fail("the text {:?} is not UTF-8 at byte {}. Save it as UTF-8", text.substr(0, 200), at);
  }
}

}  // namespace

struct Tokenizer::State {
  /// `source` is where the main file came from.
  State(tokenizing::Files contents, const fs::path& source) : files(std::move(contents)) {
    const Json config = read_tokenizer_config(files, source.parent_path());
    const auto json = files.find(kJsonName);
    encoder = json != files.end()
                  ? tokenizing::read_tokenizer_json(json->second, config, source.string())
                  : tokenizing::read_sentencepiece(files.find(kSentencePieceName)->second, config,
                                                   source.string());
    const auto side = json_get_or<std::string>(
        config, "truncation_side", encoder.truncate_left ? "left" : "right", kConfigName);
    if (side != "left" && side != "right") {
      fail("{}: truncation_side must be left or right, not {:?}",
           source.parent_path() / kConfigName, side);
    }
    encoder.truncate_left = side == "left";
    for (const tokenizing::Ids& ids : {encoder.frame.before, encoder.frame.after}) {
      for (const std::int64_t id : ids) {
        if (id >= 0 && id < encoder.vocabulary_size) continue;
        fail("{}: the special token {} is outside the vocabulary of {}", source, id,
             encoder.vocabulary_size);
      }
    }
  }

  tokenizing::Files files;
  tokenizing::Encoder encoder;
};

Tokenizer Tokenizer::load(const fs::path& file_or_folder) {
  const fs::path path = find_tokenizer_file(file_or_folder);
  const bool is_json = path.extension() == ".json";
  tokenizing::Files files;
  files.emplace(is_json ? kJsonName : kSentencePieceName, read_file(path, kMaxTokenizerFileBytes));
  for (const std::string_view name : {kConfigName, kSpecialTokensName}) {
    const fs::path beside = path.parent_path() / name;
    if (entry_exists(beside)) files.emplace(name, read_file(beside, kMaxTokenizerFileBytes));
  }
  // openpi's bare PaliGemma file gains the config that transformers needs to open a saved copy.
  const auto model = files.find(kSentencePieceName);
  if (model != files.end() && model->second.find("<bos>") != std::string::npos) {
    files.emplace(kConfigName, tokenizing::gemma_config());
  }
  return Tokenizer(std::make_shared<State>(std::move(files), path));
}

Tokenizer Tokenizer::from_words(std::span<const std::string> texts) {
  for (const std::string& text : texts) require_tokenizable(text);
  return Tokenizer(std::make_shared<State>(tokenizing::word_tokenizer_files(texts), kJsonName));
}

std::vector<std::int64_t> Tokenizer::encode(std::string_view text, std::int64_t max_length) const {
  const tokenizing::Encoder& encoder = state_->encoder;
  const auto& [before, after] = encoder.frame;
  const std::int64_t specials = std::ssize(before) + std::ssize(after);
  if (max_length < specials) {
    fail("a length of {} tokens leaves no room for the tokenizer's {} special ones", max_length,
         specials);
  }
  require_tokenizable(text);
  std::vector<std::int64_t> ids = before;
  encoder.encode(text, ids);
  const std::int64_t excess = std::ssize(ids) + std::ssize(after) - max_length;
  if (excess > 0) {
    const auto cut = encoder.truncate_left ? ids.begin() + std::ssize(before) : ids.end() - excess;
    ids.erase(cut, cut + excess);
  }
  ids.insert(ids.end(), after.begin(), after.end());
  return ids;
}

std::int64_t Tokenizer::pad_id() const { return state_->encoder.pad_id; }

std::int64_t Tokenizer::vocabulary_size() const { return state_->encoder.vocabulary_size; }

void Tokenizer::save(const fs::path& folder) const {
  for (const auto& [name, bytes] : state_->files) write_file(folder / name, bytes);
}

}  // namespace sinew
