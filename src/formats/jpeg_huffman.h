#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "formats/jpeg_pixels.h"

namespace sinew::jpeg {

/// The bits of a scan whose stuffed bytes have been removed. It does not know where they end.
class BitReader {
 public:
  explicit BitReader(const std::uint8_t* bytes) : next_(bytes) {}

  /// Makes at least 56 bits ready, without a branch.
  void refill() {
    std::uint64_t word = 0;
    std::memcpy(&word, next_, sizeof(word));
    bits_ |= __builtin_bswap64(word) >> ready_;
    next_ += (63 - ready_) / 8;
    ready_ |= 56U;
  }
  /// `count` must be above 0.
  [[nodiscard]] unsigned peek(unsigned count) const { return bits_ >> (64 - count); }
  void skip(unsigned count) {
    bits_ <<= count;
    ready_ -= count;
  }
  [[nodiscard]] std::int64_t bits_since(const std::uint8_t* start) const {
    return (8 * (next_ - start)) - ready_;
  }

 private:
  const std::uint8_t* next_;
  std::uint64_t bits_ = 0;
  std::uint64_t ready_ = 0;
};

/// Decodes a code and the number after it. One look-up covers most, and often the next as well.
class HuffmanTable {
 public:
  /// As advances: these end the block, properly or not.
  static constexpr std::uint8_t kEndOfBlock = 128;
  static constexpr std::uint8_t kInvalid = 64;

  struct Symbol {
    /// Of the code and the number together.
    std::uint8_t bits = 0;
    /// How many places after the last coefficient this one lies.
    std::uint8_t advance = kInvalid;
    std::int16_t value = 0;
  };

  /// `both` has the second symbol's value, and the bits and advance of the two together. Where
  /// there is no second, it repeats the first.
  struct alignas(8) Entry {
    Symbol both;
    Symbol first;
  };

  /// `definition` is 16 counts and as many symbols as they add up to. False if they are no code.
  /// Most pictures have the same tables, so an unchanged one is not built again.
  bool define(std::string_view definition, bool is_dc);

  /// What the reader's next bits mean, up to 27 of them. It may be put in `spare`.
  const Entry& look_up(const BitReader& reader, Entry& spare) const {
    const Entry& entry = entries_[reader.peek(kLookUpBits)];
    if (entry.both.bits != 0) [[likely]] {
      return entry;
    }
    spare.first = spare.both = search(reader.peek(32), entry.first.bits);
    return spare;
  }

 private:
  static constexpr unsigned kLookUpBits = 11;

  /// The symbol that the 32 `bits` begin with, whose code is no shorter than `shortest`.
  [[nodiscard]] Symbol search(unsigned bits, unsigned shortest) const;
  void fill_entries();

  std::array<Entry, 1U << kLookUpBits> entries_{};
  std::string definition_;
  bool is_dc_ = false;
  /// By length: the first code beyond those of that length, and from a code to its byte's place.
  std::array<int, 17> limits_{};
  std::array<int, 17> shifts_{};
};

/// What the blocks of one colour share.
struct Channel {
  const HuffmanTable* dc = nullptr;
  const HuffmanTable* ac = nullptr;
  std::int16_t last_dc = 0;
};

/// The most bytes that one block can take from a reader.
inline constexpr std::size_t kLongestBlockBytes = 64 * 27 / 8;

/// The place in the left block of a `BlockPair` of the coefficient that a file stores at `index`.
int place_in_pair(int index);

/// Decodes the next two blocks into `pair`, which must be zero. False if they are damaged.
bool decode_pair(BitReader& reader, Channel& left, Channel& right, BlockPair& pair);

}  // namespace sinew::jpeg
