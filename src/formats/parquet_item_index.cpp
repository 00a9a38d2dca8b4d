#include "formats/parquet_item_index.h"

#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/util/compression.h>
#include <parquet/column_page.h>
#include <parquet/column_reader.h>
#include <parquet/metadata.h>

#include <algorithm>

namespace sinew {
namespace {

constexpr std::size_t kSnappyBlock = 1U << 16U;

/// The little-endian number in the `count` bytes at `at`, of which missing ones count as 0.
std::size_t number_at(std::string_view bytes, std::size_t at, std::size_t count) {
  std::size_t number = 0;
  for (std::size_t i = 0; i < count && at + i < bytes.size(); ++i) {
    number |= std::size_t{static_cast<unsigned char>(bytes[at + i])} << (8 * i);
  }
  return number;
}

/// One element of a Snappy stream: literal bytes, or a copy from `distance` bytes back.
struct SnappyElement {
  std::size_t stored;
  std::size_t produced;
  std::size_t distance;
};

SnappyElement element_at(std::string_view stream, std::size_t at) {
  constexpr std::size_t kLongestShortLiteral = 60;
  const std::size_t tag = number_at(stream, at, 1);
  const std::size_t length = (tag >> 2U) + 1;
  switch (tag & 3U) {
    case 0: {
      const std::size_t extra = length - std::min(length, kLongestShortLiteral);
      const std::size_t size = extra == 0 ? length : number_at(stream, at + 1, extra) + 1;
      return {1 + extra + size, size, 0};
    }
    case 1:
      return {2, 4 + ((tag >> 2U) & 7U), ((tag >> 5U) << 8U) | number_at(stream, at + 1, 1)};
    case 2:
      return {3, length, number_at(stream, at + 1, 2)};
    default:
      return {5, length, number_at(stream, at + 1, 4)};
  }
}

/// Cuts a stream into its blocks and returns its decompressed size, or 0 if it has no such blocks.
std::size_t split_blocks(std::string_view stream, std::vector<std::string_view>& blocks) {
  std::size_t at = 0;
  while (number_at(stream, at, 1) >= 0x80) ++at;
  std::size_t block_start = ++at;
  std::size_t total = 0;
  while (at < stream.size()) {
    const SnappyElement element = element_at(stream, at);
    const std::size_t filled = total % kSnappyBlock;
    at += element.stored;
    total += element.produced;
    if (at > stream.size() || element.distance > filled) return 0;
    if (filled + element.produced > kSnappyBlock) return 0;
    if (total % kSnappyBlock == 0 || at == stream.size()) {
      blocks.push_back(stream.substr(block_start, at - block_start));
      block_start = at;
    }
  }
  return total;
}

void append_decompressed(std::string_view block, std::size_t size, std::string& bytes) {
  static const auto codec = parquet::GetCodec(parquet::Compression::SNAPPY);
  std::vector<std::uint8_t> stream;
  for (std::size_t rest = size; rest > 0; rest >>= 7U) {
    stream.push_back((rest & 0x7FU) | (rest >= 0x80 ? 0x80U : 0U));
  }
  stream.insert(stream.end(), block.begin(), block.end());
  bytes.resize(bytes.size() + size);
  auto* target = reinterpret_cast<std::uint8_t*>(bytes.data() + bytes.size() - size);
  PARQUET_THROW_NOT_OK(
      codec->Decompress(std::ssize(stream), stream.data(), static_cast<std::int64_t>(size), target)
          .status());
}

}  // namespace

bool ParquetItemIndex::suits(const parquet::ColumnChunkMetaData& chunk) {
  return chunk.compression() == parquet::Compression::SNAPPY &&
         std::cmp_greater(chunk.total_compressed_size(), 2 * kSnappyBlock);
}

ParquetItemIndex::ParquetItemIndex(std::string_view file, const parquet::ColumnChunkMetaData& chunk,
                                   const parquet::ColumnDescriptor& column) {
  const auto start =
      static_cast<std::size_t>(chunk.has_dictionary_page() && chunk.dictionary_page_offset() > 0
                                   ? chunk.dictionary_page_offset()
                                   : chunk.data_page_offset());
  const std::string_view bytes =
      file.substr(std::min(start, file.size()), chunk.total_compressed_size());
  // Told that they are not compressed, the reader hands out the pages where they lie in the file.
  const auto pages = parquet::PageReader::Open(
      std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(bytes)),
      chunk.num_values(), parquet::Compression::UNCOMPRESSED, parquet::default_reader_properties(),
      column);
  while (const auto page = pages->NextPage()) {
    const std::string_view stored(reinterpret_cast<const char*>(page->data()), page->size());
    if (std::less()(stored.data(), bytes.data()) || std::less()(&bytes.back(), stored.data()))
      break;
    if (page->type() != parquet::PageType::DATA_PAGE_V2) add_page(stored);
  }
}

void ParquetItemIndex::add_page(std::string_view compressed) {
  Page& page = pages_.emplace_back();
  page.size = split_blocks(compressed, page.blocks);
  if (page.size == 0) return;
  const std::string whole = read({.page = pages_.size() - 1, .offset = 0, .size = page.size});
  // Plain values, and the levels before them, each follow their length.
  for (std::size_t at = 0; at + 4 <= whole.size();) {
    const Place place{pages_.size() - 1, at + 4, number_at(whole, at, 4)};
    if (place.size > whole.size() - place.offset) return;
    const auto value = std::string_view(whole).substr(place.offset, place.size);
    places_by_hash_.emplace(std::hash<std::string_view>()(value), place);
    at = place.offset + place.size;
  }
}

void ParquetItemIndex::add_row(std::string_view value) {
  const auto found = places_by_hash_.find(std::hash<std::string_view>()(value));
  const bool known = found != places_by_hash_.end() && found->second.size == value.size();
  rows_.push_back(known ? found->second : Place());
}

std::optional<std::string> ParquetItemIndex::item(std::int64_t row) const {
  if (row >= std::ssize(rows_) || rows_[row].size == 0) return std::nullopt;
  return read(rows_[row]);
}

std::string ParquetItemIndex::read(const Place& place) const {
  const Page& page = pages_[place.page];
  std::string bytes;
  bytes.reserve(place.size + (2 * kSnappyBlock));
  for (std::size_t block = place.offset / kSnappyBlock;
       block * kSnappyBlock < place.offset + place.size; ++block) {
    append_decompressed(page.blocks[block],
                        std::min(kSnappyBlock, page.size - (block * kSnappyBlock)), bytes);
  }
  bytes.erase(0, place.offset % kSnappyBlock);
  bytes.resize(place.size);
  return bytes;
}

}  // namespace sinew
