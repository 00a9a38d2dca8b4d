#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/message.h"

namespace sinew {

/// NumPy's name for the array's type, such as "<f4".
std::string_view numpy_type_name(const at::Tensor& array);

/// Makes a `Message` of a parser's events, within the limits of formats/message.h. A map that
/// stands for an array, in openpi's or json-numpy's way, becomes that array.
class MessageBuilder {
 public:
  /// `source` names the message in errors, and must outlive the builder.
  explicit MessageBuilder(std::string_view source) : source_(source) {}

  void open_map() { open(Json::object()); }
  void open_list() { open(Json::array()); }
  void close();
  /// Comes before each member of a map.
  void key(std::string_view name);
  void value(Json plain);
  void text(std::string_view characters);
  /// Raw bytes, which must last until their map is closed. An array may share them with `owner`.
  void bytes(std::string_view raw, std::shared_ptr<const void> owner);
  /// Once the outermost map has been closed.
  Message take() { return std::move(message_); }

  /// Whether the next value is that of the key `name`.
  [[nodiscard]] bool is_at(std::string_view name) const;
  [[nodiscard]] std::int64_t depth() const { return std::ssize(open_); }
  /// Fails with the source, the field that is being read, and `problem` ("is not valid").
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  struct Level {
    Json container;
    /// Of a map, the latest last.
    std::vector<std::string> keys;
    bool awaits_value = false;
    /// What may turn out to be an array's data.
    std::optional<std::string_view> data;
    std::shared_ptr<const void> data_owner;
  };

  void open(Json container);
  void count_value();
  void put(Json plain);
  void put_array(at::Tensor array);
  [[nodiscard]] at::Tensor array_of(const Level& level) const;
  [[nodiscard]] Json checked_text(std::string_view characters) const;
  [[nodiscard]] std::string path() const;

  std::string_view source_;
  std::vector<Level> open_;
  std::int64_t values_ = 0;
  Message message_;
};

}  // namespace sinew
