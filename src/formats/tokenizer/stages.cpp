#include "formats/tokenizer/stages.h"

#include <array>
#include <utility>

#include "base/text.h"
#include "formats/tokenizer/pattern.h"
#include "formats/tokenizer/utf8.h"

namespace sinew::tokenizing {
namespace {

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// What a split does with the text that its pattern matches.
enum class Delimiter : std::uint8_t { kRemoved, kIsolated, kWithPrevious, kWithNext };

std::string stage_type(const Json& stage, std::string_view source) {
  return json_get<std::string>(stage, "type", source);
}

/// Appends `stage`, or the members of a Sequence, which are listed under `key`.
void flatten(const Json& stage, std::string_view key, std::string_view source,
             std::vector<Json>& stages) {
  if (stage.is_null()) return;
  if (stage_type(stage, source) != "Sequence") {
    stages.push_back(stage);
    return;
  }
  for (const Json& member : json_member(stage, key, source)) flatten(member, key, source, stages);
}

std::vector<Json> flattened(const Json& stage, std::string_view key, std::string_view source) {
  std::vector<Json> stages;
  flatten(stage, key, source, stages);
  return stages;
}

std::string nonempty_text(const Json& object, std::string_view key, std::string_view source) {
  auto text = json_get<std::string>(object, key, source);
  if (text.empty()) fail("{}: {} must not be empty", source, key);
  return text;
}

/// For what a stage puts into a text, perhaps at every character.
std::string require_short(std::string inserted, std::string_view source) {
  constexpr std::size_t kMostBytes = 64;
  if (inserted.size() > kMostBytes) {
    fail("{}: a stage inserts {} bytes, and the limit is {}", source, inserted.size(), kMostBytes);
  }
  return inserted;
}

Pattern literal_pattern(std::string literal) {
  return [literal = std::move(literal)](std::string_view text) {
    std::vector<Match> matches;
    for (auto at = text.find(literal); at != std::string_view::npos;
         at = text.find(literal, at + literal.size())) {
      matches.push_back({.begin = at, .end = at + literal.size()});
    }
    return matches;
  };
}

Pattern read_pattern(const Json& stage, std::string_view source) {
  const Json& pattern = json_member(stage, "pattern", source);
  if (pattern.contains("String")) return literal_pattern(nonempty_text(pattern, "String", source));
  return compile_pattern(nonempty_text(pattern, "Regex", source), source);
}

Normalizer replace_normalizer(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](std::string& text) {
    std::string result;
    std::size_t done = 0;
    for (const Match& match : pattern(text)) {
      result.append(text, done, match.begin - done).append(content);
      done = match.end;
    }
    text = result.append(text, done);
  };
}

void split(const Piece& piece, const Pattern& pattern, Delimiter delimiter,
           std::vector<Piece>& parts) {
  std::size_t done = 0;
  const auto cut = [&](std::size_t end) {
    if (end > done) {
      parts.push_back(
          {.text = piece.text.substr(done, end - done), .first = piece.first && done == 0});
    }
    done = end;
  };
  for (const Match& match : pattern(piece.text)) {
    if (delimiter != Delimiter::kWithPrevious) cut(match.begin);
    if (delimiter == Delimiter::kRemoved) done = match.end;
    if (delimiter != Delimiter::kWithNext) cut(match.end);
  }
  cut(piece.text.size());
}

PreTokenizer splitter(Pattern pattern, Delimiter delimiter) {
  return [pattern = std::move(pattern), delimiter](const Piece& piece, std::vector<Piece>& parts) {
    split(piece, pattern, delimiter, parts);
  };
}

PreTokenizer read_split(const Json& stage, std::string_view source) {
  constexpr std::array<std::string_view, 4> kNames = {"Removed", "Isolated", "MergedWithPrevious",
                                                      "MergedWithNext"};
  const auto behavior = json_get<std::string>(stage, "behavior", source);
  if (json_get_or(stage, "invert", false, source)) {
    refuse_stage(source, "Split setting", "invert", "invert=false");
  }
  for (std::size_t i = 0; i < kNames.size(); ++i) {
    if (behavior == kNames.at(i)) {
      return splitter(read_pattern(stage, source), static_cast<Delimiter>(i));
    }
  }
  refuse_stage(source, "Split behavior", behavior, fmt::to_string(fmt::join(kNames, ", ")));
}

/// GPT-2 spells each byte with a printable character: itself, or the next free one from U+0100.
std::array<std::string, 256> printable_bytes() {
  std::array<std::string, 256> spellings;
  unsigned next_free = 0x100;
  for (unsigned byte = 0; byte < spellings.size(); ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const unsigned code = printable ? byte : next_free++;
    std::string& spelling = spellings.at(byte);
    if (code >= 0x80) spelling += static_cast<char>(0xC0U | (code >> 6U));
    spelling += static_cast<char>(code < 0x80 ? code : 0x80U | (code & 0x3FU));
  }
  return spellings;
}

void spell_as_bytes(const Piece& piece, std::vector<Piece>& parts) {
  static const std::array<std::string, 256> spellings = printable_bytes();
  parts.push_back({.first = piece.first});
  for (const char byte : piece.text) {
    parts.back().text += spellings.at(static_cast<unsigned char>(byte));
  }
}

void add_prefix_space(const Piece& piece, std::vector<Piece>& parts) {
  parts.push_back(piece);
  if (!piece.text.starts_with(' ')) parts.back().text.insert(0, 1, ' ');
}

void read_byte_level(const Json& stage, std::string_view source, std::vector<PreTokenizer>& steps) {
  if (json_get<bool>(stage, "add_prefix_space", source)) steps.emplace_back(add_prefix_space);
  if (json_get_or(stage, "use_regex", true, source)) {
    steps.push_back(splitter(compile_pattern(kGpt2Pattern, source), Delimiter::kIsolated));
  }
  steps.emplace_back(spell_as_bytes);
}

void read_metaspace(const Json& stage, std::string_view source, std::vector<PreTokenizer>& steps) {
  const std::string mark = require_short(nonempty_text(stage, "replacement", source), source);
  const bool prefixed = json_get_or(stage, "add_prefix_space", true, source);
  const auto scheme =
      json_get_or<std::string>(stage, "prepend_scheme", prefixed ? "always" : "never", source);
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    refuse_stage(source, "Metaspace prepend_scheme", scheme, "always, first, never");
  }
  steps.emplace_back([mark, scheme](const Piece& piece, std::vector<Piece>& parts) {
    std::string text = replace_all(piece.text, " ", mark);
    const bool prepend = scheme == "always" || (scheme == "first" && piece.first);
    if (prepend && !text.starts_with(mark)) text.insert(0, mark);
    parts.push_back({.text = std::move(text), .first = piece.first});
  });
  if (json_get_or(stage, "split", true, source)) {
    steps.push_back(splitter(literal_pattern(mark), Delimiter::kWithNext));
  }
}

void read_template(const Json& stage, std::string_view source, Frame& frame) {
  Ids before;
  Ids* side = &before;
  for (const Json& item : json_member(stage, "single", source)) {
    if (item.contains("Sequence")) {
      side = &frame.after;
      continue;
    }
    const auto name =
        json_get<std::string>(json_member(item, "SpecialToken", source), "id", source);
    const Json& token = json_member(json_member(stage, "special_tokens", source), name, source);
    for (const auto id : json_get<Ids>(token, "ids", source)) side->push_back(id);
  }
  frame.before.insert(frame.before.begin(), before.begin(), before.end());
}

}  // namespace

void refuse_stage(std::string_view source, std::string_view kind, std::string_view name,
                  std::string_view supported) {
  fail("{}: the {} \"{}\" is not supported. Sinew reads: {}", source, kind, name, supported);
}

std::vector<Normalizer> read_normalizers(const Json& stage, std::string_view source) {
  std::vector<Normalizer> steps;
  for (const Json& step : flattened(stage, "normalizers", source)) {
    const std::string type = stage_type(step, source);
    if (type == "Replace") {
      std::string content = require_short(json_get<std::string>(step, "content", source), source);
      steps.push_back(replace_normalizer(read_pattern(step, source), std::move(content)));
    } else if (type == "Prepend") {
      const std::string prefix = require_short(nonempty_text(step, "prepend", source), source);
      steps.emplace_back([prefix](std::string& text) {
        if (!text.empty()) text.insert(0, prefix);
      });
    } else {
      refuse_stage(source, "normalizer", type, "Replace, Prepend");
    }
  }
  return steps;
}

std::vector<PreTokenizer> read_pre_tokenizers(const Json& stage, std::string_view source) {
  std::vector<PreTokenizer> steps;
  for (const Json& step : flattened(stage, "pretokenizers", source)) {
    const std::string type = stage_type(step, source);
    if (type == "Split") {
      steps.push_back(read_split(step, source));
    } else if (type == "Digits") {
      const bool individual = json_get<bool>(step, "individual_digits", source);
      steps.push_back(splitter(compile_pattern(individual ? R"(\p{N})" : R"(\p{N}+)", source),
                               Delimiter::kIsolated));
    } else if (type == "ByteLevel") {
      read_byte_level(step, source, steps);
    } else if (type == "Metaspace") {
      read_metaspace(step, source, steps);
    } else {
      refuse_stage(source, "pre-tokenizer", type, "Split, Digits, ByteLevel, Metaspace");
    }
  }
  return steps;
}

Frame read_post_processor(const Json& stage, std::string_view source) {
  Frame frame;
  for (const Json& step : flattened(stage, "processors", source)) {
    const std::string type = stage_type(step, source);
    if (type == "TemplateProcessing") {
      read_template(step, source, frame);
    } else if (type != "ByteLevel") {  // That one changes offsets only.
      refuse_stage(source, "post-processor", type, "TemplateProcessing, ByteLevel");
    }
  }
  return frame;
}

}  // namespace sinew::tokenizing
