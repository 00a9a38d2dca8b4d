#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/files.h"
#include "base/json.h"

namespace parquet::schema {
class Node;
}

namespace sinew {

/// What a column's values are, however deep in lists they lie. A struct with a member `bytes`,
/// which is how pictures are embedded, counts as that member.
enum class ColumnKind : std::uint8_t { kAbsent, kNumbers, kText, kBytes, kOther };

/// Rows of a column of any type and nesting, to be moved from file to file without a look at them.
struct ParquetValues {
  std::shared_ptr<const parquet::schema::Node> schema;
  /// In words. Rows of columns with equal types can be mixed.
  std::string type;
  /// Encoded. An empty one is null.
  std::vector<std::string> rows;

  /// A column of booleans, integers, real numbers or texts, or else of each item's JSON text.
  static ParquetValues of(std::span<const Json> items);
};

/// A memory-mapped Parquet file. It holds no file descriptor, and any thread may read from it.
class ParquetFile {
 public:
  /// Reads the footer. Fails if the file is cut short or is no Parquet file.
  explicit ParquetFile(const fs::path& path);
  ~ParquetFile();
  ParquetFile(const ParquetFile&) = delete;
  ParquetFile& operator=(const ParquetFile&) = delete;

  [[nodiscard]] std::int64_t rows() const;
  [[nodiscard]] std::vector<std::string> column_names() const;
  [[nodiscard]] ColumnKind kind(std::string_view column) const;

  /// [rows, values in a row] as bool, int64, float32 or float64. Lists must be of one length.
  /// A null among real numbers, which is how pandas stores NaN, reads as NaN.
  [[nodiscard]] at::Tensor numbers(std::string_view column) const;
  /// The number of values in the first row of a column of numbers.
  [[nodiscard]] std::int64_t width(std::string_view column) const;
  /// Text or bytes of `count` rows. Null reads as empty. Other rows' pages are left alone.
  [[nodiscard]] std::vector<std::string> items(std::string_view column, std::int64_t first,
                                               std::int64_t count) const;
  /// Every row's texts.
  [[nodiscard]] std::vector<std::vector<std::string>> text_lists(std::string_view column) const;
  /// The first row of the row group that holds `row`, and all of that group's rows of any column.
  [[nodiscard]] std::int64_t group_start(std::int64_t row) const;
  [[nodiscard]] ParquetValues group_values(std::string_view column, std::int64_t row) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Some rows of one column, to be written. Only tensors are owned.
struct ParquetColumn {
  struct Texts {
    std::span<const std::string> rows;
  };
  struct TextLists {
    std::span<const std::vector<std::string>> rows;
  };
  /// Encoded pictures, stored as Hugging Face's struct of `bytes` and `path`.
  struct Pictures {
    std::span<const std::string> rows;
  };

  std::string name;
  /// A tensor is [rows, ...]: each further axis becomes a level of lists.
  std::variant<at::Tensor, Texts, TextLists, Pictures, const ParquetValues*> values;
};

/// Writes a Parquet file group by group. It appears on `finish`, or not at all.
class ParquetWriter {
 public:
  explicit ParquetWriter(const fs::path& path,
                         const std::map<std::string, std::string>& metadata = {});
  ~ParquetWriter();
  ParquetWriter(const ParquetWriter&) = delete;
  ParquetWriter& operator=(const ParquetWriter&) = delete;

  /// One row group. Every call must give the same columns.
  void write(std::span<const ParquetColumn> columns);
  [[nodiscard]] std::int64_t bytes_written() const;
  void finish(Durability durability = Durability::kDisk);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace sinew
