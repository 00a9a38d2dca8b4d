#include "formats/tokenizer/tokenizer.h"

#include <algorithm>
#include <array>
#include <future>
#include <set>

#include "base/json.h"
#include "base/random.h"
#include "support/support.h"

namespace sinew {
namespace {

using TokenIds = std::vector<std::int64_t>;

constexpr std::int64_t kUnlimited = 100'000;
constexpr std::string_view kPrompt = "Task: pick up the red cube, State: 12 130 -1;\nAction: ";

const Json& recorded_ids() {
  static const Json expected = read_json(test::fixture("tokenizers/expected.json"));
  return expected;
}

/// Loads a fixture with JSON merge patches applied. A null `config` leaves that file out.
Tokenizer load_patched(const fs::path& name, const Json& file, const Json& config) {
  const test::TemporaryFolder folder;
  for (const auto& [file_name, patch] :
       {std::pair("tokenizer.json", file), std::pair("tokenizer_config.json", config)}) {
    if (patch.is_null()) continue;
    Json contents = read_json(test::fixture("tokenizers" / name / file_name));
    contents.merge_patch(patch);
    write_json(folder / file_name, contents, Durability::kProcess);
  }
  return Tokenizer::load(folder.path());
}

void expect_token_ids(const Tokenizer& tokenizer, const Json& ids,
                      std::int64_t max_length = kUnlimited) {
  const auto texts = recorded_ids()["texts"].get<std::vector<std::string>>();
  ASSERT_EQ(texts.size(), ids.size());
  for (std::size_t i = 0; i < texts.size(); ++i) {
    EXPECT_EQ(tokenizer.encode(texts[i], max_length), ids[i].get<TokenIds>()) << texts[i];
  }
}

std::string random_word(Random& random) {
  constexpr std::array<std::string_view, 6> kLetters = {"a", "b", "c", "d", "é", "红"};
  std::string word;
  for (std::int64_t left = 1 + random.below(9); left > 0; --left) {
    word += kLetters.at(random.below(kLetters.size()));
  }
  return word;
}

TEST(Tokenizer, GivesTheIdsOfTransformersAndTokenizers) {
  ASSERT_FALSE(recorded_ids()["cases"].empty());
  for (const auto& [name, variant] : recorded_ids()["cases"].items()) {
    SCOPED_TRACE(name);
    const Tokenizer tokenizer =
        load_patched(variant["folder"].get<std::string>(), variant["file"], variant["config"]);
    expect_token_ids(tokenizer, variant["ids"], variant["max_length"]);
    EXPECT_EQ(tokenizer.pad_id(), variant["pad_id"].get<std::int64_t>());
    EXPECT_EQ(tokenizer.vocabulary_size(), variant["vocabulary_size"].get<std::int64_t>());
  }
}

TEST(Tokenizer, GivesTheIdsOfSentencePieceForABareModelAndItsCopy) {
  const test::TemporaryFolder folder;
  fs::copy(test::fixture("tokenizers/gemma/tokenizer.model"), folder / "paligemma.model");
  const Tokenizer tokenizer = Tokenizer::load(folder.path());
  expect_token_ids(tokenizer, recorded_ids()["sentencepiece"]);
  EXPECT_EQ(tokenizer.vocabulary_size(), 420);
  tokenizer.save(folder / "copy");
  expect_token_ids(Tokenizer::load(folder / "copy"), recorded_ids()["sentencepiece"]);
}

TEST(Tokenizer, ASavedCopyKeepsItsConfigAndServesManyThreads) {
  const test::TemporaryFolder folder;
  Tokenizer::load(test::fixture("tokenizers/byte_level")).save(folder / "copy");
  const Tokenizer copy = Tokenizer::load(folder / "copy/tokenizer.json");
  const auto check = [&] { expect_token_ids(copy, recorded_ids()["cases"]["gpt2_cut"]["ids"], 6); };
  auto other = std::async(std::launch::async, check);
  check();
  other.get();
}

TEST(Tokenizer, ReadsFilesWithABomAndOldStyleMerges) {
  const test::TemporaryFolder folder;
  Json file = read_json(test::fixture("tokenizers/byte_level/tokenizer.json"));
  for (Json& merge : file["model"]["merges"]) {
    merge = merge[0].get<std::string>() + " " + merge[1].get<std::string>();
  }
  write_file(folder / "tokenizer.json", "\xEF\xBB\xBF" + dump_json(file) + "\r\n");
  expect_token_ids(Tokenizer::load(folder.path()),
                   recorded_ids()["cases"]["gpt2_file_alone"]["ids"]);
}

TEST(Tokenizer, RefusesWhatItDoesNotImplementByName) {
  const auto refuses = [](std::string_view patch, std::string_view name) {
    return test::fails_with([&] { load_patched("gemma", Json::parse(patch), nullptr); },
                            {"tokenizer.json", name});
  };
  EXPECT_TRUE(refuses(R"({"normalizer": {"type": "NFKC"}})", "NFKC"));
  EXPECT_TRUE(refuses(R"({"pre_tokenizer": {"type": "Whitespace"}})", "Whitespace"));
  EXPECT_TRUE(refuses(R"({"pre_tokenizer": {"behavior": "Contiguous"}})", "Contiguous"));
  EXPECT_TRUE(refuses(R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing"));
  EXPECT_TRUE(refuses(R"({"model": {"type": "Unigram", "vocab": []}})", "Unigram"));
  EXPECT_TRUE(refuses(R"({"model": {"dropout": 0.1}})", "dropout"));
  EXPECT_TRUE(refuses(R"({"model": {"merges": [["no", "such"]]}})", "such"));
  EXPECT_TRUE(refuses(R"({"model": {"vocab": {"minus": -1}}})", "minus"));
  EXPECT_TRUE(refuses(R"({"pre_tokenizer": {"pattern": {"String": null, "Regex": "(a"}}})", "(a"));
  EXPECT_TRUE(
      refuses(R"({"post_processor": {"special_tokens": {"<bos>": {"ids": [9999]}}}})", "9999"));
  EXPECT_TRUE(test::fails_with(
      [] { load_patched("gemma", Json::object(), {{"tokenizer_class", "T5Tokenizer"}}); },
      {"T5Tokenizer"}));
}

TEST(Tokenizer, RefusesStagesThatInflateAText) {
  const auto encode = [](std::size_t inserted_bytes) {
    const Json patch{{"normalizer", {{"content", std::string(inserted_bytes, 'a')}}}};
    return load_patched("gemma", patch, nullptr).encode(std::string(100, ' '), 8);
  };
  EXPECT_EQ(encode(16).size(), 8);
  EXPECT_TRUE(test::fails_with([&] { encode(64); }, {"tokenizer.json", "16 times as long"}));
  EXPECT_TRUE(test::fails_with([&] { encode(65); }, {"tokenizer.json", "inserts 65 bytes"}));
}

TEST(Tokenizer, NamesABrokenFile) {
  const test::TemporaryFolder folder;
  EXPECT_TRUE(test::fails_with([&] { Tokenizer::load(folder.path()); }, {"no tokenizer.json"}));
  for (const char* name : {"tokenizer.model", "tokenizer.json"}) {
    const std::string whole = read_file(test::fixture("tokenizers/gemma") / name);
    write_file(folder / name, whole.substr(0, whole.size() / 2));
    EXPECT_TRUE(test::fails_with([&] { Tokenizer::load(folder / name); }, {name, "complete"}));
  }
  write_file(folder / "deep.json", std::string(100'000, '[') + std::string(100'000, ']'));
  EXPECT_TRUE(test::fails_with([&] { Tokenizer::load(folder / "deep.json"); }, {"deeper"}));
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = Tokenizer::load(test::fixture("tokenizers/byte_level"));
  for (const char* text : {"caf\xE9", "abc\x80", "abc\xC0\xAF", "abc\xED\xA0\x80", "abc\xF0\x9F"}) {
    EXPECT_TRUE(test::fails_with([&] { std::ignore = tokenizer.encode(text, 8); }, {"byte 3"}));
  }
}

TEST(TokenizerFromWords, MakesOneTokenOfEachWordLabelAndDigit) {
  const Tokenizer tokenizer = Tokenizer::from_words(std::vector{std::string(kPrompt)});
  const TokenIds ids = tokenizer.encode(kPrompt, kUnlimited);
  // <bos>|Task:| pick| up| the| red| cube|, State:| 1|2| 1|3|0| -|1|;\nAction: |
  EXPECT_EQ(ids.size(), 16);
  EXPECT_EQ(ids.front(), 2);
  EXPECT_EQ(tokenizer.pad_id(), 0);
  EXPECT_EQ(tokenizer.encode(" 987 456", kUnlimited).size(), 7);
  EXPECT_EQ(tokenizer.encode("🟥", kUnlimited).size(), 5);
}

TEST(TokenizerFromWords, KeepsOverlappingWordsWholeInAnyOrder) {
  Random random(1, "words");
  std::vector<std::string> words(300);
  for (std::string& word : words) word = " " + random_word(random);
  const Tokenizer tokenizer = Tokenizer::from_words(words);
  const std::string sentence = fmt::to_string(fmt::join(words, ""));
  const TokenIds ids = tokenizer.encode(sentence, kUnlimited);
  EXPECT_EQ(ids.size(), 1 + words.size());
  EXPECT_EQ(std::set(ids.begin() + 1, ids.end()).size(),
            std::set(words.begin(), words.end()).size());

  std::ranges::reverse(words);
  const test::TemporaryFolder folder;
  Tokenizer::from_words(words).save(folder.path());
  EXPECT_EQ(Tokenizer::load(folder.path()).encode(sentence, kUnlimited), ids);
}

TEST(TokenizerFromWords, BoundsItsVocabularyAndPrefersFrequentWords) {
  Random random(2, "words");
  std::vector<std::string> texts(8000);
  for (std::string& text : texts) text = "Task: zebra " + random_word(random);
  const Tokenizer tokenizer = Tokenizer::from_words(texts);
  EXPECT_GT(tokenizer.vocabulary_size(), 3900);
  EXPECT_LE(tokenizer.vocabulary_size(), 4096);
  EXPECT_EQ(tokenizer.encode("Task: zebra", kUnlimited).size(), 3);
}

}  // namespace
}  // namespace sinew
