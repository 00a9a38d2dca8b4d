#include "envs/libero/expression.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace sinew::libero {
namespace {

/// The benchmark's files reach 6, 40 and 50.
constexpr std::size_t kMaxNesting = 32;
constexpr std::size_t kMaxListLength = 1024;
constexpr std::size_t kMaxWordBytes = 256;

constexpr std::string_view kWordEnds = " \t\n\v\f\r();";

bool is_utf8(const std::string& word) {
  if (std::ranges::all_of(word, [](unsigned char c) { return c < 0x80; })) return true;
  try {
    return !Json(word).dump().empty();
  } catch (const Json::exception&) {
    return false;
  }
}

class ExpressionReader {
 public:
  ExpressionReader(std::string_view text, fs::path file) : rest_(text), file_(std::move(file)) {}

  Expression read_all() {
    skip_blanks();
    if (!rest_.starts_with('(')) fail_at(file_, position_, "A task begins with '(define'.");
    Expression all = read_list(1);
    skip_blanks();
    if (!rest_.empty()) {
      fail_at(file_, position_,
              "This follows the end of '(define ...)'. Look for a ')' too many up to here.");
    }
    return all;
  }

 private:
  void advance(std::size_t bytes) {
    for (; bytes > 0; --bytes) {
      const auto c = static_cast<unsigned char>(rest_.front());
      rest_.remove_prefix(1);
      if (c == '\n' || (c == '\r' && !rest_.starts_with('\n'))) {
        position_ = {position_.line + 1, 1};
      } else if ((c & 0xC0U) != 0x80U) {
        ++position_.column;
      }
    }
  }

  [[nodiscard]] std::size_t bytes_before(std::string_view ends) const {
    return std::min(rest_.find_first_of(ends), rest_.size());
  }

  void skip_blanks() {
    while (!rest_.empty() && bytes_before(kWordEnds) == 0 && rest_.front() != '(' &&
           rest_.front() != ')') {
      advance(rest_.front() == ';' ? bytes_before("\r\n") : 1);
    }
  }

  Expression read_word() {
    const std::size_t size = bytes_before(kWordEnds);
    if (size > kMaxWordBytes) {
      fail_at(file_, position_, fmt::format("This word has more than {} bytes.", kMaxWordBytes));
    }
    Expression word{.word = lower_case(rest_.substr(0, size)), .position = position_};
    const auto is_control = [](unsigned char c) { return c < 0x20 || c == 0x7F; };
    if (std::ranges::any_of(word.word, is_control) || !is_utf8(word.word)) {
      fail_at(file_, position_, "This is not text. Save the file as UTF-8.");
    }
    advance(size);
    return word;
  }

  Expression read_list(std::size_t depth) {
    if (depth > kMaxNesting) {
      fail_at(file_, position_, fmt::format("Lists are nested more than {} deep.", kMaxNesting));
    }
    Expression list{.position = position_};
    advance(1);
    for (skip_blanks(); !rest_.starts_with(')'); skip_blanks()) {
      if (rest_.empty()) {
        fail_at(file_, list.position,
                "This '(' is never closed. A ')' is missing between here and the end.");
      }
      if (list.items.size() == kMaxListLength) {
        fail_at(file_, list.position,
                fmt::format("This list has more than {} entries.", kMaxListLength));
      }
      list.items.push_back(rest_.front() == '(' ? read_list(depth + 1) : read_word());
    }
    advance(1);
    return list;
  }

  std::string_view rest_;
  fs::path file_;
  Position position_;
};

}  // namespace

Expression parse_expression(std::string_view bytes, const fs::path& file) {
  // Text that is pasted from a web page has no-break spaces, which Python counts as blanks.
  const std::string text = replace_all(decode_text(bytes), "\xC2\xA0", " ");
  return ExpressionReader(text, file).read_all();
}

}  // namespace sinew::libero
