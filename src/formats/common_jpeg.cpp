#include "formats/common_jpeg.h"

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "formats/jpeg_huffman.h"
#include "formats/jpeg_pixels.h"

namespace sinew {
namespace jpeg {
namespace {

enum Marker : std::uint8_t {
  kBaselineFrame = 0xC0,
  kHuffmanTables = 0xC4,
  kStartOfScan = 0xDA,
  kQuantization = 0xDB,
  kJfif = 0xE0,
  kExif = 0xE1,
  kComment = 0xFE,
};

/// A unit of 16x16 pixels is four blocks of brightness and one of each colour.
constexpr std::int64_t kUnitSide = 16;

int byte_at(std::string_view bytes, std::size_t place) {
  return static_cast<std::uint8_t>(bytes[place]);
}

int word_at(std::string_view bytes, std::size_t place) {
  return (256 * byte_at(bytes, place)) + byte_at(bytes, place + 1);
}

/// The latest rows of one channel, with a margin on either side.
class RowRing {
 public:
  void resize(std::int64_t rows, std::int64_t stride) {
    rows_ = rows;
    stride_ = stride;
    samples_.resize(rows * stride);
  }
  std::uint8_t* row(std::int64_t y) { return &samples_[(y % rows_ * stride_) + kMargin]; }

  static constexpr std::int64_t kMargin = 32;

 private:
  std::vector<std::uint8_t> samples_;
  std::int64_t rows_ = 1;
  std::int64_t stride_ = 0;
};

/// Keeps its tables and buffers from picture to picture, but uses none that a file has not defined.
class CommonDecoder {
 public:
  bool decode(std::string_view bytes, const PixelRoom& room) {
    has_table_ = {};
    steps_ = {};
    height_ = 0;
    if (!bytes.starts_with("\xFF\xD8")) return false;
    bytes.remove_prefix(2);
    while (bytes.size() >= 4 && byte_at(bytes, 0) == 0xFF) {
      const int marker = byte_at(bytes, 1);
      const std::size_t size = word_at(bytes, 2);
      if (size < 2 || size + 2 > bytes.size()) return false;
      if (!read_segment(marker, bytes.substr(4, size - 2))) return false;
      bytes.remove_prefix(size + 2);
      if (marker == kStartOfScan) return unstuff(bytes) && decode_scan(room(height_, width_));
    }
    return false;
  }

 private:
  bool read_segment(int marker, std::string_view segment) {
    switch (marker) {
      case kBaselineFrame:
        return read_frame(segment);
      case kHuffmanTables:
        return read_huffman_tables(segment);
      case kQuantization:
        return read_quantization(segment);
      case kStartOfScan:
        return read_scan_header(segment);
      case kJfif:
        return segment.starts_with(std::string_view("JFIF\0\1", 6));
      default:
        return marker == kExif || marker == kComment;
    }
  }

  bool read_frame(std::string_view segment) {
    if (height_ != 0 || segment.size() != 15 || segment[0] != 8 || segment[5] != 3) return false;
    height_ = word_at(segment, 1);
    width_ = word_at(segment, 3);
    for (int i = 0; i < 3; ++i) {
      const std::string_view channel = segment.substr(6 + (3 * i));
      if (channel[0] != i + 1 || channel[1] != (i == 0 ? 0x22 : 0x11)) return false;
      step_numbers_[i] = byte_at(channel, 2);
    }
    // libjpeg does not interpolate the colours of very narrow pictures.
    return height_ > 0 && width_ >= kUnitSide;
  }

  bool read_quantization(std::string_view segment) {
    for (; !segment.empty(); segment.remove_prefix(65)) {
      if (segment.size() < 65 || byte_at(segment, 0) >= std::ssize(steps_)) return false;
      steps_[byte_at(segment, 0)] = segment.substr(1, 64);
    }
    return true;
  }

  bool read_huffman_tables(std::string_view segment) {
    while (!segment.empty()) {
      if (segment.size() < 17) return false;
      const int kind = byte_at(segment, 0) / 16;
      const int number = byte_at(segment, 0) % 16;
      std::size_t count = 0;
      for (int length = 1; length <= 16; ++length) count += byte_at(segment, length);
      if (kind > 1 || number > 1 || count > 256 || segment.size() < 17 + count) return false;
      if (!tables_[kind][number].define(segment.substr(1, 16 + count), kind == 0)) return false;
      has_table_[kind][number] = true;
      segment.remove_prefix(17 + count);
    }
    return true;
  }

  bool read_scan_header(std::string_view segment) {
    constexpr std::string_view kAllCoefficients("\0\x3F\0", 3);
    if (height_ == 0 || segment.size() != 10 || segment[0] != 3) return false;
    for (int i = 0; i < 3; ++i) {
      const int dc = byte_at(segment, 2 + (2 * i)) / 16;
      const int ac = byte_at(segment, 2 + (2 * i)) % 16;
      if (segment[1 + (2 * i)] != i + 1 || dc > 1 || ac > 1 || !has_table_[0][dc] ||
          !has_table_[1][ac] || step_numbers_[i] >= std::ssize(steps_) ||
          steps_[step_numbers_[i]].empty()) {
        return false;
      }
      channels_[i] = {.dc = &tables_[0][dc], .ac = &tables_[1][ac]};
    }
    return segment.ends_with(kAllCoefficients);
  }

  /// False unless the first marker is the picture's end.
  bool unstuff(std::string_view bytes) {
    scan_.clear();
    while (true) {
      const std::size_t place = bytes.find('\xFF');
      if (place == std::string_view::npos || place + 1 == bytes.size()) return false;
      const bool is_stuffed = bytes[place + 1] == 0;
      scan_.append(bytes.substr(0, is_stuffed ? place + 1 : place));
      if (!is_stuffed) return bytes[place + 1] == '\xD9';
      bytes.remove_prefix(place + 2);
    }
  }

  [[nodiscard]] BlockPair steps_of(int left, int right) const {
    BlockPair pair;
    for (int index = 0; index < 64; ++index) {
      const int place = place_in_pair(index);
      pair.values[place] = static_cast<std::uint8_t>(steps_[step_numbers_[left]][index]);
      pair.values[place + 8] = static_cast<std::uint8_t>(steps_[step_numbers_[right]][index]);
    }
    return pair;
  }

  bool decode_scan(std::uint8_t* rgb) {
    const std::int64_t scan_bits = 8 * std::ssize(scan_);
    // The end is checked only between units.
    scan_.append((6 * kLongestBlockBytes) + 16, '\0');
    const auto* start = reinterpret_cast<const std::uint8_t*>(scan_.data());
    BitReader reader(start);
    const std::int64_t stride = ((width_ + 31) / 32 * 32) + (2 * RowRing::kMargin);
    auto& [luma, blue, red] = planes_;
    luma.resize(2 * kUnitSide, stride);
    blue.resize(kUnitSide, stride);
    red.resize(kUnitSide, stride);
    const BlockPair luma_steps = steps_of(0, 0);
    const BlockPair chroma_steps = steps_of(1, 2);
    std::array<BlockPair, 3> pairs;
    for (std::int64_t top = 0; top < height_; top += kUnitSide) {
      const std::array rows{luma.row(top), luma.row(top + 8), blue.row(top / 2), red.row(top / 2)};
      for (std::int64_t x = 0; x < width_; x += kUnitSide) {
        if (!decode_pair(reader, channels_[0], channels_[0], pairs[0]) ||
            !decode_pair(reader, channels_[0], channels_[0], pairs[1]) ||
            !decode_pair(reader, channels_[1], channels_[2], pairs[2]) ||
            reader.bits_since(start) > scan_bits) {
          return false;
        }
        const std::int64_t half = x / 2;
        if (!inverse_transform(pairs[0], luma_steps, rows[0] + x, rows[0] + x + 8, stride) ||
            !inverse_transform(pairs[1], luma_steps, rows[1] + x, rows[1] + x + 8, stride) ||
            !inverse_transform(pairs[2], chroma_steps, rows[2] + half, rows[3] + half, stride)) {
          return false;
        }
      }
      convert_band(top, rgb);
    }
    return scan_bits - reader.bits_since(start) < 8;
  }

  /// A band's last row needs the next band's colours, and so waits for it.
  void convert_band(std::int64_t top, std::uint8_t* rgb) {
    auto& [luma, blue, red] = planes_;
    const std::int64_t samples = (width_ + 1) / 2;
    for (std::int64_t y = top / 2; y < (top + kUnitSide) / 2; ++y) {
      for (std::uint8_t* row : {blue.row(y), red.row(y)}) {
        row[-1] = row[0];
        row[samples] = row[samples - 1];
      }
    }
    const std::int64_t end = top + kUnitSide < height_ ? top + kUnitSide - 1 : height_;
    for (std::int64_t y = std::max<std::int64_t>(top - 1, 0); y < end; ++y) {
      const std::int64_t farther =
          std::clamp<std::int64_t>((y / 2) + (y % 2 == 0 ? -1 : 1), 0, (height_ - 1) / 2);
      convert_row(luma.row(y), {.nearer = blue.row(y / 2), .farther = blue.row(farther)},
                  {.nearer = red.row(y / 2), .farther = red.row(farther)}, width_,
                  rgb + (y * width_ * 3));
    }
  }

  /// For the first coefficient and for the others, two each.
  std::array<std::array<HuffmanTable, 2>, 2> tables_;
  std::array<std::array<bool, 2>, 2> has_table_{};
  std::array<std::string_view, 4> steps_;
  std::array<int, 3> step_numbers_{};
  std::array<Channel, 3> channels_;
  std::int64_t height_ = 0;
  std::int64_t width_ = 0;
  std::string scan_;
  std::array<RowRing, 3> planes_;
};

}  // namespace
}  // namespace jpeg

bool decode_common_jpeg(std::string_view bytes, const PixelRoom& room) {
  if (!jpeg::has_pixel_kernels()) return false;
  thread_local const auto decoder = std::make_unique<jpeg::CommonDecoder>();
  return decoder->decode(bytes, room);
}

}  // namespace sinew
