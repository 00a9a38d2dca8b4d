#include "base/json.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <unordered_set>

#include "base/text.h"

namespace sinew {
namespace {

constexpr std::size_t kMaxDepth = 64;
/// Stands for NaN and Infinity, which JSON cannot hold, while the strict parser runs.
constexpr std::string_view kNonFinitePrefix = "\x01non-finite:";

/// Rewrites the spellings of Python and of hand-edited files into JSON, keeping line numbers.
class StrictJsonWriter {
 public:
  explicit StrictJsonWriter(std::string_view text) : rest_(text) { out_.reserve(text.size()); }

  std::string run() && {
    while (!rest_.empty()) {
      const char c = rest_.front();
      if (c == '"' || c == '\'') {
        copy_string(c);
      } else if (rest_.starts_with("//") || rest_.starts_with("/*")) {
        skip_comment();
      } else if (!copy_word()) {
        copy_character(c);
      }
    }
    return std::move(out_);
  }

 private:
  void copy_string(char quote) {
    last_comma_ = std::string::npos;
    out_ += '"';
    std::size_t i = 1;
    for (; i < rest_.size() && rest_[i] != quote; ++i) {
      if (rest_[i] == '\\' && i + 1 < rest_.size()) {
        if (rest_[++i] != '\'') out_ += '\\';
      } else if (rest_[i] == '"') {
        out_ += '\\';
      }
      out_ += rest_[i];
    }
    if (i < rest_.size()) out_ += '"';
    rest_.remove_prefix(std::min(i + 1, rest_.size()));
  }

  void skip_comment() {
    const bool block = rest_[1] == '*';
    const std::size_t end = rest_.find(block ? "*/" : "\n", 2);
    const std::string_view comment =
        rest_.substr(0, end == std::string_view::npos ? end : end + (block ? 2 : 0));
    out_ += ' ';
    out_.append(static_cast<std::size_t>(std::ranges::count(comment, '\n')), '\n');
    rest_.remove_prefix(comment.size());
  }

  bool copy_word() {
    static constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kWords{{
        {"True", "true"},
        {"TRUE", "true"},
        {"False", "false"},
        {"FALSE", "false"},
        {"None", "null"},
        {"NaN", R"("\u0001non-finite:nan")"},
        {"Infinity", R"("\u0001non-finite:inf")"},
        {"-Infinity", R"("\u0001non-finite:-inf")"},
    }};
    const auto* word = std::ranges::find_if(
        kWords, [&](const auto& spelling) { return rest_.starts_with(spelling.first); });
    if (word == kWords.end()) return false;
    out_ += word->second;
    rest_.remove_prefix(word->first.size());
    last_comma_ = std::string::npos;
    return true;
  }

  void copy_character(char c) {
    if ((c == ']' || c == '}') && last_comma_ != std::string::npos) out_[last_comma_] = ' ';
    if (c == ',') {
      last_comma_ = out_.size();
    } else if (std::isspace(static_cast<unsigned char>(c)) == 0) {
      last_comma_ = std::string::npos;
    }
    out_ += c;
    rest_.remove_prefix(1);
  }

  std::string_view rest_;
  std::string out_;
  std::size_t last_comma_ = std::string::npos;
};

/// Builds the tree in linear time (Json's own parser looks up every key), bounds its depth, and
/// refuses a repeated key, of which it could only guess the meaning.
class TreeBuilder final : public nlohmann::json_sax<Json> {
 public:
  TreeBuilder(Json& root, std::string_view source) : root_(root), source_(source) {}

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(number_integer_t value) override { return put(value); }
  bool number_unsigned(number_unsigned_t value) override { return put(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return put(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool string(string_t& value) override {
    if (!value.starts_with(kNonFinitePrefix)) return put(std::move(value));
    return put(std::strtod(value.c_str() + kNonFinitePrefix.size(), nullptr));
  }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool key(string_t& name) override {
    if (!open_.back().seen.insert(name).second) {
      fail("{} has the key \"{}\" twice in one object. Remove one of them.", source_, name);
    }
    open_.back().keys.push_back(std::move(name));
    return true;
  }
  bool end_object() override {
    Container container = close();
    Json::object_t members;
    members.reserve(container.keys.size());
    for (std::size_t i = 0; i < container.keys.size(); ++i) {
      members.emplace_back(std::move(container.keys[i]), std::move(container.values[i]));
    }
    return put(std::move(members));
  }
  bool end_array() override { return put(close().values); }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    constexpr std::size_t kLongestCause = 300;
    const std::string_view message = error.what();
    fail("{} is not valid JSON: {}. Correct it, or copy the file again if it was cut short.",
         source_, message.substr(message.find("] ") + 2, kLongestCause));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
    std::unordered_set<std::string> seen;
  };

  bool put(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else {
      open_.back().values.push_back(std::move(value));
    }
    return true;
  }
  bool open() {
    if (open_.size() == kMaxDepth) {
      fail("{} nests more than {} levels deep. Check that it is the right file.", source_,
           kMaxDepth);
    }
    open_.emplace_back();
    return true;
  }
  Container close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  Json& root_;
  std::string_view source_;
  std::vector<Container> open_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  Json root;
  TreeBuilder builder(root, source);
  Json::sax_parse(StrictJsonWriter(decode_text(text)).run(), &builder);
  return root;
}

Json read_json(const fs::path& path) { return parse_json(read_file(path), path.string()); }

std::vector<Json> read_json_lines(const fs::path& path) {
  const std::string text = decode_text(read_file(path));
  std::vector<Json> values;
  std::size_t number = 1;
  for (std::size_t start = 0; start < text.size(); ++number) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = trim(std::string_view(text).substr(start, end - start));
    if (!line.empty()) values.push_back(parse_json(line, fmt::format("{} line {}", path, number)));
    start = end + 1;
  }
  return values;
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

void write_json(const fs::path& path, const Json& value, Durability durability) {
  write_file(path, dump_json(value, 4) + "\n", durability);
}

}  // namespace sinew
