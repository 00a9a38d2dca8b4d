#include "formats/msgpack.h"

#include <ATen/ATen.h>

#include <map>
#include <msgpack/null_visitor.hpp>
#include <msgpack/pack.hpp>
#include <msgpack/unpack.hpp>
#include <utility>

#include "formats/message_builder.h"

namespace sinew {
namespace {

/// The library's own tree would allocate for the counts that a message claims, so it is not used.
class MessageVisitor : public msgpack::null_visitor {
 public:
  MessageVisitor(MessageBuilder& builder, std::shared_ptr<const void> owner)
      : builder_(&builder), owner_(std::move(owner)) {}

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): the library calls them by name.
  bool visit_nil() { return put(nullptr); }
  bool visit_boolean(bool value) { return put(value); }
  bool visit_positive_integer(std::uint64_t value) { return put(value); }
  bool visit_negative_integer(std::int64_t value) { return put(value); }
  bool visit_float32(float value) { return put(value); }
  bool visit_float64(double value) { return put(value); }
  bool visit_str(const char* text, std::uint32_t size) {
    is_key_ ? builder_->key({text, size}) : builder_->text({text, size});
    return true;
  }
  bool visit_bin(const char* bytes, std::uint32_t size) {
    is_key_ ? builder_->key({bytes, size}) : builder_->bytes({bytes, size}, owner_);
    return true;
  }
  bool visit_ext(const char* /*bytes*/, std::uint32_t /*size*/) {
    builder_->refuse("has a msgpack extension type. Pack it with openpi_client.msgpack_numpy");
  }
  bool start_array(std::uint32_t /*size*/) {
    as_value().open_list();
    return true;
  }
  bool start_map(std::uint32_t /*size*/) {
    as_value().open_map();
    return true;
  }
  bool start_map_key() { return expect_key(true); }
  bool end_map_key() { return expect_key(false); }
  bool end_array() { return end_map(); }
  bool end_map() {
    builder_->close();
    return true;
  }
  void parse_error(std::size_t /*parsed*/, std::size_t at) {
    builder_->refuse(fmt::format("is not valid msgpack at byte {}", at));
  }
  void insufficient_bytes(std::size_t /*parsed*/, std::size_t /*at*/) {
    builder_->refuse("is not valid msgpack: it is cut short");
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

 private:
  MessageBuilder& as_value() {
    if (is_key_) builder_->refuse("has a key that is not text");
    return *builder_;
  }
  bool put(Json value) {
    as_value().value(std::move(value));
    return true;
  }
  bool expect_key(bool is_key) {
    is_key_ = is_key;
    return true;
  }

  MessageBuilder* builder_;
  std::shared_ptr<const void> owner_;
  bool is_key_ = false;
};

class MessagePacker {
 public:
  /// For the library.
  void write(const char* data, std::size_t size) { bytes_.append(data, size); }

  void map(std::size_t size) { packer_.pack_map(size); }
  void text(std::string_view text) {
    packer_.pack_str(text.size()).pack_str_body(text.data(), text.size());
  }
  void value(const Json& plain) { Json::to_msgpack(plain, bytes_); }
  void arrays(const NamedTensors& named) {
    for (const auto& [name, tensor] : named) {
      text(name);
      array(tensor.contiguous());
    }
  }
  std::string take() { return std::move(bytes_); }

 private:
  void binary(std::string_view raw) {
    packer_.pack_bin(raw.size()).pack_bin_body(raw.data(), raw.size());
  }
  /// openpi knows an array only by keys that are bytes, and not text.
  void array(const at::Tensor& tensor) {
    map(4);
    binary("__ndarray__");
    value(true);
    binary("data");
    binary({static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()});
    binary("dtype");
    text(numpy_type_name(tensor));
    binary("shape");
    value(tensor.sizes().vec());
  }

  std::string bytes_;
  msgpack::packer<MessagePacker> packer_{*this};
};

}  // namespace

Message unpack_message(std::string_view bytes, std::string_view source,
                       const std::shared_ptr<const void>& owner) {
  MessageBuilder builder(source);
  MessageVisitor visitor(builder, owner);
  std::size_t used = 0;
  if (!msgpack::parse(bytes.data(), bytes.size(), used, visitor) || used != bytes.size()) {
    builder.refuse(fmt::format("is not valid msgpack: something follows byte {}", used));
  }
  return builder.take();
}

std::string pack_message(const Message& message, const std::set<std::string>& groups) {
  NamedTensors loose;
  std::map<std::string, NamedTensors> grouped;
  for (const auto& [name, array] : message.arrays) {
    const std::size_t slash = name.find('/');
    if (slash != std::string::npos && groups.contains(name.substr(0, slash))) {
      grouped[name.substr(0, slash)][name.substr(slash + 1)] = array;
    } else {
      loose[name] = array;
    }
  }
  MessagePacker packer;
  packer.map(loose.size() + grouped.size() + message.values.size());
  packer.arrays(loose);
  for (const auto& [name, arrays] : grouped) {
    packer.text(name);
    packer.map(arrays.size());
    packer.arrays(arrays);
  }
  for (const auto& [name, value] : message.values.items()) {
    packer.text(name);
    packer.value(value);
  }
  return packer.take();
}

}  // namespace sinew
