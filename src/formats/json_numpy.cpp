#include "formats/json_numpy.h"

#include <ATen/ATen.h>

#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/base64.h"
#include "formats/message_builder.h"

namespace sinew {
namespace {

/// What the parser has yet to read. It can be made to leap over a part.
struct UnreadText {
  std::string_view rest;
  std::string_view leap;
};

/// An input iterator over that. The one without a text is the end.
class UnreadTextIterator {
 public:
  // NOLINTBEGIN(readability-identifier-naming): the standard's names.
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;
  // NOLINTEND(readability-identifier-naming)

  explicit UnreadTextIterator(UnreadText* text = nullptr) : text_(text) {}

  reference operator*() const { return text_->rest.front(); }
  UnreadTextIterator& operator++() {
    text_->rest.remove_prefix(1);
    if (text_->rest.data() == text_->leap.data()) text_->rest.remove_prefix(text_->leap.size());
    return *this;
  }
  bool operator==(const UnreadTextIterator& other) const { return is_end() == other.is_end(); }

 private:
  [[nodiscard]] bool is_end() const { return text_ == nullptr || text_->rest.empty(); }

  UnreadText* text_;
};

class JsonNumpyReader final : public nlohmann::json_sax<Json> {
 public:
  JsonNumpyReader(std::string_view text, std::string_view source)
      : builder_(source), size_(text.size()), unread_{.rest = text} {
    Json::sax_parse(UnreadTextIterator(&unread_), UnreadTextIterator(), this);
  }

  Message take() { return builder_.take(); }
  /// The text of a member `encoded`, which is not in the message.
  [[nodiscard]] const std::optional<std::string>& encoded() const { return encoded_; }

  bool null() override { return put(nullptr); }
  bool boolean(bool value) override { return put(value); }
  bool number_integer(number_integer_t value) override { return put(value); }
  bool number_unsigned(number_unsigned_t value) override { return put(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return put(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool string(string_t& text) override {
    if (builder_.is_at("encoded") && builder_.depth() == 1) {
      encoded_ = std::move(text);
      return put(nullptr);
    }
    if (builder_.is_at("__numpy__")) {
      std::optional<std::string> decoded = std::exchange(decoded_ahead_, std::nullopt);
      if (!decoded) decoded = decode_base64(text);
      if (!decoded) builder_.refuse("is not base64");
      const auto bytes = std::make_shared<const std::string>(std::move(*decoded));
      builder_.bytes(*bytes, bytes);
    } else {
      builder_.text(text);
    }
    return true;
  }
  bool key(string_t& name) override {
    builder_.key(name);
    if (name == "__numpy__") decode_ahead();
    return true;
  }
  bool start_object(std::size_t /*size*/) override {
    builder_.open_map();
    return true;
  }
  bool start_array(std::size_t /*size*/) override {
    builder_.open_list();
    return true;
  }
  bool end_array() override { return end_object(); }
  bool end_object() override {
    builder_.close();
    return true;
  }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    // The parser's own line and column leave out what it leapt over.
    const std::size_t start =
        cause.find(cause.find(", column ") != std::string_view::npos ? ": " : "] ");
    builder_.refuse(fmt::format("is not valid JSON at byte {}: {:.200}",
                                size_ - unread_.rest.size(), cause.substr(start + 2)));
  }

 private:
  /// The parser takes ten times as long to read a picture's text as it takes to decode. So plain
  /// base64 that comes next is decoded where it lies, and the parser sees an empty string.
  void decode_ahead() {
    const std::string_view rest = unread_.rest;
    if (!rest.starts_with(": \"") && !rest.starts_with(":\"")) return;
    const std::size_t begin = rest.find('"') + 1;
    const std::string_view digits = rest.substr(begin, rest.find('"', begin) - begin);
    decoded_ahead_ = decode_base64(digits);
    if (decoded_ahead_) unread_.leap = digits;
  }

  bool put(Json value) {
    builder_.value(std::move(value));
    return true;
  }

  MessageBuilder builder_;
  std::size_t size_;
  UnreadText unread_;
  std::optional<std::string> decoded_ahead_;
  std::optional<std::string> encoded_;
};

}  // namespace

Message parse_json_numpy(std::string_view text, std::string_view source, bool* was_wrapped) {
  JsonNumpyReader outer(text, source);
  Message message = outer.take();
  if (was_wrapped != nullptr) *was_wrapped = outer.encoded().has_value();
  if (!outer.encoded()) return message;
  if (message.values.size() > 1 || !message.arrays.empty()) {
    fail("{} has other keys beside \"encoded\". Put them inside it.", source);
  }
  return JsonNumpyReader(*outer.encoded(), fmt::format("{}'s \"encoded\"", source)).take();
}

Json to_json_numpy(const at::Tensor& array) {
  const at::Tensor dense = array.contiguous();
  const std::string_view bytes(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes());
  return {{"__numpy__", encode_base64(bytes)},
          {"dtype", numpy_type_name(dense)},
          {"shape", dense.sizes().vec()}};
}

}  // namespace sinew
