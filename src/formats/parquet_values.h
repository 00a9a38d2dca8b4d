#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/parquet.h"

namespace parquet {
class ColumnReader;
class RowGroupWriter;
}  // namespace parquet

/// How the reader and the writer of Parquet files move `ParquetValues`.
///
/// A row is its entries, leaf after leaf. An entry is its repetition and definition levels and,
/// where it has a value, that value's size and bytes. The column itself is always optional, so that
/// any row can be null.
namespace sinew::parquet_values {

/// The `rows` of one row group. `leaves` are those under `column`, in order.
ParquetValues read(const parquet::schema::Node& column,
                   std::span<const std::shared_ptr<parquet::ColumnReader>> leaves,
                   std::int64_t rows);

/// A copy of `column` that can join a new file's schema.
std::shared_ptr<parquet::schema::Node> renamed(const parquet::schema::Node& column,
                                               const std::string& name);

/// Writes the group's next leaves.
void write(parquet::RowGroupWriter& group, const ParquetValues& values);

}  // namespace sinew::parquet_values
