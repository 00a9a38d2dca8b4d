#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace parquet {
class ColumnChunkMetaData;
class ColumnDescriptor;
}  // namespace parquet

namespace sinew {

/// Reads single values of a Snappy-compressed column chunk of byte strings.
///
/// pyarrow puts up to 1024 values in a page, which for pictures is a whole episode, and a page can
/// only be decompressed whole. But Snappy compresses it in independent blocks of 64 KiB. After one
/// pass that notes where blocks and values lie, a value costs only the blocks that hold it.
class ParquetItemIndex {
 public:
  /// Whether the chunk is of that kind, and large enough to gain.
  static bool suits(const parquet::ColumnChunkMetaData& chunk);

  /// `file` is all of the file's bytes, and must outlive this.
  ParquetItemIndex(std::string_view file, const parquet::ColumnChunkMetaData& chunk,
                   const parquet::ColumnDescriptor& column);

  /// Gives the rows' values in order, as the library decodes them, then `seal` ends the list.
  /// They are found by content, so nothing here depends on dictionaries or null markers.
  void add_row(std::string_view value);
  void seal() { places_by_hash_ = {}; }

  /// Nothing for a row whose value was not found in a page.
  [[nodiscard]] std::optional<std::string> item(std::int64_t row) const;

 private:
  struct Page {
    /// Compressed, without the length that a Snappy stream starts with.
    std::vector<std::string_view> blocks;
    std::size_t size = 0;
  };
  struct Place {
    std::size_t page = 0;
    std::size_t offset = 0;
    /// 0 if unknown.
    std::size_t size = 0;
  };

  void add_page(std::string_view compressed);
  [[nodiscard]] std::string read(const Place& place) const;

  std::vector<Page> pages_;
  std::vector<Place> rows_;
  std::unordered_map<std::size_t, Place> places_by_hash_;
};

}  // namespace sinew
