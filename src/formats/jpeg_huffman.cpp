#include "formats/jpeg_huffman.h"

#include <algorithm>
#include <utility>

namespace sinew::jpeg {
namespace {

constexpr unsigned kLastCoefficient = 63;

/// The zigzag along the diagonals. Whatever lies beyond it goes to the spare place.
constexpr auto kPlaces = [] {
  std::array<std::uint8_t, 256> places{};
  places.fill(BlockPair::kSpare);
  int index = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int step = std::max(0, diagonal - 7); step <= std::min(diagonal, 7); ++step) {
      const int row = diagonal % 2 == 1 ? step : diagonal - step;
      places[index++] = static_cast<std::uint8_t>((row * BlockPair::kRow) + diagonal - row);
    }
  }
  return places;
}();

/// The end of a block is a symbol like any other, so a block has one unpredictable branch.
[[gnu::always_inline]] inline bool decode_block(BitReader& reader, Channel& channel,
                                                std::int16_t* block) {
  const HuffmanTable& table = *channel.ac;
  HuffmanTable::Entry spare;
  reader.refill();
  const HuffmanTable::Symbol dc = channel.dc->look_up(reader, spare).first;
  reader.skip(dc.bits);
  channel.last_dc = static_cast<std::int16_t>(channel.last_dc + dc.value);
  block[0] = channel.last_dc;
  std::size_t index = 0;
  const auto take_coefficients = [&] {
    const auto& [both, first] = table.look_up(reader, spare);
    const unsigned bits = both.bits;
    const std::size_t middle = index + first.advance;
    index += both.advance;
    block[kPlaces[middle]] = first.value;
    block[kPlaces[index]] = both.value;
    if (index < kLastCoefficient) [[likely]] {
      reader.skip(bits);
      return true;
    }
    // A full block has no end mark, so what seemed a second symbol may belong to the next block.
    const bool is_first_last = middle >= kLastCoefficient;
    reader.skip(is_first_last ? first.bits : bits);
    index = is_first_last ? middle : index;
    return false;
  };
  while (take_coefficients()) {
    reader.refill();
    if (!take_coefficients()) break;
  }
  const bool has_ended = index == kLastCoefficient || index >= HuffmanTable::kEndOfBlock;
  return has_ended && dc.advance != HuffmanTable::kInvalid;
}

}  // namespace

bool HuffmanTable::define(std::string_view definition, bool is_dc) {
  if (definition == definition_ && is_dc == is_dc_) return true;
  definition_.clear();
  const auto is_too_long = [](std::uint8_t size) { return size > 11; };
  if (is_dc && std::ranges::any_of(definition.substr(16), is_too_long)) return false;
  int code = 0;
  int place = 16;
  for (unsigned length = 1; length <= 16; ++length, code *= 2) {
    const auto count = static_cast<std::uint8_t>(definition[length - 1]);
    shifts_[length] = place - code;
    place += count;
    code += count;
    limits_[length] = code;
    if (std::cmp_greater_equal(code, 1U << length)) return false;
  }
  definition_ = definition;
  is_dc_ = is_dc;
  fill_entries();
  return true;
}

void HuffmanTable::fill_entries() {
  // An entry that covers no symbol tells the search how long the code is.
  unsigned length = 1;
  for (unsigned bits = 0; bits < entries_.size(); ++bits) {
    while (length <= kLookUpBits &&
           std::cmp_greater_equal(bits >> (kLookUpBits - length), limits_[length])) {
      ++length;
    }
    const Symbol symbol = search(bits << (32 - kLookUpBits), length);
    const bool is_covered = symbol.bits > 0 && symbol.bits <= kLookUpBits;
    entries_[bits] = is_covered ? Entry{.both = symbol, .first = symbol}
                                : Entry{.first = {.bits = static_cast<std::uint8_t>(length)}};
  }
  if (is_dc_) return;
  for (unsigned bits = 0; bits < entries_.size(); ++bits) {
    auto& [both, first] = entries_[bits];
    if (both.bits == 0 || first.advance >= kInvalid) continue;
    const Entry& next = entries_[(bits << first.bits) % entries_.size()];
    if (next.both.bits == 0 || next.first.advance == kInvalid ||
        first.bits + next.first.bits > kLookUpBits) {
      continue;
    }
    both = {.bits = static_cast<std::uint8_t>(first.bits + next.first.bits),
            .advance = static_cast<std::uint8_t>(first.advance + next.first.advance),
            .value = next.first.value};
  }
}

HuffmanTable::Symbol HuffmanTable::search(unsigned bits, unsigned shortest) const {
  unsigned length = shortest;
  while (length <= 16 && std::cmp_greater_equal(bits >> (32 - length), limits_[length])) ++length;
  if (length > 16) return {};
  const auto code = static_cast<int>(bits >> (32 - length));
  const auto byte = static_cast<std::uint8_t>(definition_[code + shifts_[length]]);
  const unsigned zeros = byte >> 4U;
  const unsigned size = byte & 15U;
  if (!is_dc_ && (size > 10 || (size == 0 && zeros % 15 != 0))) return {};
  Symbol symbol{.bits = static_cast<std::uint8_t>(length + size),
                .advance = static_cast<std::uint8_t>(byte == 0 ? kEndOfBlock : zeros + 1)};
  if (size == 0) return symbol;
  const unsigned number = (bits << length) >> (32 - size);
  const bool is_negative = (number >> (size - 1)) == 0;
  symbol.value = static_cast<std::int16_t>(is_negative ? number + 1 - (1U << size) : number);
  return symbol;
}

int place_in_pair(int index) { return kPlaces[index]; }

bool decode_pair(BitReader& reader, Channel& left, Channel& right, BlockPair& pair) {
  // A copy stays in registers.
  BitReader own = reader;
  const bool is_sound = decode_block(own, left, pair.values.data()) &&
                        decode_block(own, right, pair.values.data() + 8);
  reader = own;
  return is_sound;
}

}  // namespace sinew::jpeg
