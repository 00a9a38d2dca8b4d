#include <algorithm>
#include <ranges>

#include "base/options.h"
#include "base/secrets.h"
#include "base/unicode_case.h"
#include "data/options.h"
#include "formats/tokenizer/tokenizer.h"
#include "fuzz/target.h"
#include "storage/object_url.h"
#include "support/support.h"

namespace sinew::fuzz {
namespace {

constexpr const char* kPrompt = "Task: it's 12 caf\u00e9s,  \u628a <mask> a\tb <bos>\U0001F7E5;\n";

/// Has each stage that the published tokenizers lack.
constexpr const char* kEveryStage = R"({
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "a"},
    {"type": "Replace", "pattern": {"Regex": "\\s+"}, "content": " "}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"String": ","}, "behavior": "Removed"},
    {"type": "Digits", "individual_digits": true}, {"type": "Metaspace", "replacement": "_"},
    {"type": "ByteLevel", "add_prefix_space": true}]},
  "post_processor": {"type": "TemplateProcessing", "special_tokens": {"b": {"ids": [1]}},
    "single": [{"Sequence": {}}, {"SpecialToken": {"id": "b"}}]},
  "added_tokens": [{"id": 5, "content": "<mask>", "lstrip": true, "rstrip": true}],
  "padding": {"pad_token": "<pad>"}, "truncation": {"direction": "Left"},
  "model": {"vocab": {"a": 0, "b": 1, "ab": 2, "?": 3, "<0x20>": 4}, "merges": ["a b"],
    "unk_token": "?", "ignore_merges": true}})";

void check_ids(const Tokenizer& tokenizer, std::string_view text) {
  for (const std::int64_t length : {1'000'000, 8}) {
    const std::vector<std::int64_t> ids = tokenizer.encode(text, length);
    const auto is_known = [&](std::int64_t id) {
      return id >= 0 && id < tokenizer.vocabulary_size();
    };
    require(std::ssize(ids) <= length, "the ids keep to their length");
    require(std::ranges::all_of(ids, is_known) && is_known(tokenizer.pad_id()),
            "the ids are in the vocabulary");
  }
}

/// A tokenizer.json, its tokenizer_config.json, and a text.
void run_tokenizer(std::string_view input) {
  const auto parts = split_parts(input, 3);
  scratch_file("tokenizer/tokenizer_config.json", parts[1]);
  check_ids(Tokenizer::load(scratch_file("tokenizer/tokenizer.json", parts[0])), parts[2]);
}

Inputs tokenizer_seeds() {
  Inputs seeds;
  for (const char* name : {"Gemma", "GPT2", "Llama", "PreTrained"}) {
    const Json config{{"tokenizer_class", fmt::format("{}Tokenizer", name)},
                      {"eos_token", {{"content", "b"}}},
                      {"additional_special_tokens", {"<image>"}}};
    seeds.push_back(join_parts({kEveryStage, dump_json(config), kPrompt}));
  }
  for (const fs::path folder : {"tokenizers/gemma", "tokenizers/byte_level"}) {
    seeds.push_back(join_parts({fixture_json(folder / "tokenizer.json"),
                                fixture_json(folder / "tokenizer_config.json"), kPrompt}));
  }
  return seeds;
}

/// What an instruction, an address or a line of the log passes through.
void run_text(std::string_view text) {
  static const std::array tokenizers{Tokenizer::load(test::fixture("tokenizers/gemma")),
                                     Tokenizer::load(test::fixture("tokenizers/byte_level")),
                                     Tokenizer::load(test::fixture("openvla/checkpoint"))};
  redacted(text);
  unicode_lower_case(text);
  if (is_object_url(text)) {
    const ObjectUrl url = parse_object_url(text, "the input");
    require(parse_object_url(url.text(), "its text").text() == url.text(), "a URL reads back");
  }
  for (const Tokenizer& tokenizer : tokenizers) check_ids(tokenizer, text);
  // This is a hundred times slower than the rest.
  if (text.starts_with("Task"))
    check_ids(Tokenizer::from_words(std::array{std::string(text)}), text);
}

Inputs text_seeds() {
  return {kPrompt, "\u03a3\u0391\u03a3 \u0130 <|im_end|> <image>\u3000x", "s3://bucket/a/b/",
          "http://user:word@host:80/?X-Amz-Signature=1&a=2 --token=3\nAuthorization: 4"};
}

/// One option of each kind. Some of the commands' own would read the files that they name.
struct EveryOption {
  struct Inner {
    std::int64_t count = 1;
    Json others;

    void describe(Options& options) {
      options.add("count", count, "").at_least(1).at_most(1e6).alias("n");
      options.rest(others);
    }
  };

  bool flag = false;
  int small = 0;
  double rate = 1;
  std::string mode = "a";
  fs::path path;
  std::optional<std::vector<std::int64_t>> list;
  std::array<float, 2> pair{};
  std::map<std::string, std::string> names;
  std::vector<std::string> bare;
  Json tree;
  Inner inner;
  Composition columns;

  void describe(Options& options) {
    options.add("flag", flag, "");
    options.add("small", small, "");
    options.add("rate", rate, "").above(0);
    options.add("mode", mode, "").one_of({"a", "b"});
    options.add("path", path, "").positional();
    options.add("list", list, "").at_least(0);
    options.add("pair", pair, "");
    options.add("names", names, "");
    options.add("bare", bare, "").positional();
    options.add("tree", tree, "");
    options.group("inner", inner);
    options.group("columns", columns);
    options.unused("unused", "");
    options.fixed("fixed", {1, 2}, "");
    options.fixed("off", false, "");
  }
};

/// JSON, flags with a line for each, or else YAML.
void run_options(std::string_view input) {
  EveryOption values;
  Options options;
  values.describe(options);
  if (input.starts_with('{')) {
    options.apply(parse_json(input, "a.json"), "train_config.json", Options::Unknown::kWarn);
  } else if (input.starts_with("--")) {
    if (input.find("config_path") != std::string_view::npos) return;
    std::vector<std::string> arguments;
    for (const auto line : std::views::split(input, '\n')) {
      arguments.emplace_back(line.begin(), line.end());
    }
    options.parse(arguments);
  } else {
    options.apply(parse_yaml(input, "a.yaml"), "a.yaml");
  }
  require(parse_json(dump_json(options.to_json()), "the saved options").is_object(),
          "the options can be saved");
}

Inputs options_seeds() {
  const char* flags =
      "--flag\n--small=-3\n--rate\n1_0.5\n--mode=b\n--list=(1, 2)\n--pair=[1,2e3]\n"
      "--names={a: b}\n--names.c=d\n--tree={\"a\": [None]}\n--inner.n=2\n--inner.x.y=z\n"
      "--columns.state=a[0:2],'b'\n--unused.a=1\n--fixed=[1,2]\n--off=no\n~/here\na\nb";
  const char* yaml =
      "flag: yes\nnames: &a\n  b: c\ntree:\n  <<: *a\n  d: [1, {e: ~}]\ninner:\n  count: 1e3\n"
      "bare:\n  - 'x'\n  - |\n    y\n";
  return {flags,
          R"({"flag": true, "small": "4", "rate": 2, "list": [1.0], "pair": [0, 1], "off": 0,
              "names": {"a": 1}, "inner": {"count": 3, "x": {}}, "unused": 1, "what": [],
              "tree": {"a": {"b": []}}, "columns.action": ["a"], "path": null, "fixed": [1, 2]})",
          "{'flag': True, /* a */ 'tree': {'a': NaN, 'b': -Infinity,}, // b\n 'list': None}", yaml,
          std::string("\xFF\xFEs\0m\0a\0l\0l\0:\0 \0"
                      "1\0",
                      18)};
}

}  // namespace

std::vector<Target> text_targets() {
  return {{"tokenizer",
           run_tokenizer,
           tokenizer_seeds,
           {"Isolated",
            "MergedWithPrevious",
            "MergedWithNext",
            "prepend_scheme",
            "first",
            "never",
            "byte_fallback",
            "fuse_unk",
            "normalized",
            "special",
            "added_tokens_decoder",
            "content",
            "pad_token",
            "unk_token",
            "truncation_side",
            "legacy",
            "Regex",
            "String",
            "\\K",
            "(?="}},
          {"text", run_text, text_seeds, {"<eos>", "<0x41>", "\u2581", "\u03a3", "obs://", ": "}},
          {"options",
           run_options,
           options_seeds,
           {"\n--", "<<", "<<: ", "*a", "&a ", "\n---\n", "!!binary ", "inner", "inner.", "tree",
            "tree.", "names", "null", "NaN", "Infinity", "1e39"}}};
}

}  // namespace sinew::fuzz
