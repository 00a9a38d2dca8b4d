#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

// The protocol buffer tf.train.Example. Nothing is copied: every view lies within the message,
// which is how an index learns where a value is in its file. Errors say what is wrong, and leave it
// to the caller to say where.
namespace sinew {

/// One feature's values.
struct ExampleList {
  /// The field numbers of tf.train.Feature.
  enum class Kind : std::uint8_t { kEmpty, kBytes, kFloats, kIntegers };

  Kind kind = Kind::kEmpty;
  std::string_view message;

  /// Of kBytes: its strings. Fails if there are more than `most`.
  [[nodiscard]] std::vector<std::string_view> strings(std::size_t most) const;
  /// Of kFloats: 32-bit floats side by side. Of kIntegers: varints side by side.
  [[nodiscard]] std::string_view packed() const;
};

/// Fills in the lists whose keys `wanted` has. Those that the message lacks are left as they are.
void parse_example(std::string_view message, std::map<std::string_view, ExampleList>& wanted);

/// Removes one varint from the front of `bytes`.
std::uint64_t take_varint(std::string_view& bytes);

}  // namespace sinew
