#include <ATen/ATen.h>
#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "formats/parquet.h"
#include "formats/parquet_item_index.h"
#include "formats/parquet_values.h"

namespace sinew {
namespace {

constexpr std::int64_t kLevelsPerRead = 4096;

struct Leaf {
  int index = 0;
  ColumnKind kind = ColumnKind::kOther;
};

ColumnKind kind_of(const parquet::ColumnDescriptor& leaf) {
  const auto& logical = *leaf.logical_type();
  switch (leaf.physical_type()) {
    case parquet::Type::BOOLEAN:
    case parquet::Type::FLOAT:
    case parquet::Type::DOUBLE:
      return ColumnKind::kNumbers;
    case parquet::Type::INT32:
    case parquet::Type::INT64:
      return logical.is_none() || logical.is_int() ? ColumnKind::kNumbers : ColumnKind::kOther;
    case parquet::Type::BYTE_ARRAY:
      return logical.is_string() ? ColumnKind::kText : ColumnKind::kBytes;
    default:
      return ColumnKind::kOther;
  }
}

/// Calls `visit(starts_row, value)` for each entry of a column chunk until it returns false.
/// `value` is null for a null or an empty list.
template <class Type, class Visit>
void visit_entries(parquet::ColumnReader& column, std::int64_t batch, const Visit& visit) {
  auto& reader = dynamic_cast<parquet::TypedColumnReader<Type>&>(column);
  const auto size = static_cast<std::size_t>(batch);
  const std::int16_t defined = column.descr()->max_definition_level();
  std::vector<std::int16_t> definition(size);
  std::vector<std::int16_t> repetition(size);
  // A vector will not do, since the type may be bool.
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  const auto values = std::make_unique<typename Type::c_type[]>(size);
  while (reader.HasNext()) {
    std::int64_t value_count = 0;
    const std::int64_t count =
        reader.ReadBatch(batch, definition.data(), repetition.data(), values.get(), &value_count);
    if (count <= 0) throw parquet::ParquetException("a page holds fewer values than it states");
    const auto* next = values.get();
    for (std::int64_t i = 0; i < count; ++i) {
      if (!visit(repetition[i] == 0, definition[i] == defined ? next++ : nullptr)) return;
    }
  }
}

std::string_view text_of(const parquet::ByteArray* bytes) {
  if (bytes == nullptr) return {};
  return {reinterpret_cast<const char*>(bytes->ptr), bytes->len};
}

}  // namespace

struct ParquetFile::State {
  explicit State(const fs::path& file) : path(file), map(file) {}

  /// Runs `action`, turning the library's exceptions into one that names the file.
  template <class Action>
  auto guarded(const Action& action) const {
    try {
      return action();
    } catch (const parquet::ParquetException& error) {
      fail("{} is damaged ({}). Download or copy it again.", path.string(), error.what());
    }
  }

  void open() {
    const std::string_view bytes = map.bytes();
    if (!bytes.starts_with("PAR1") && !bytes.empty()) {
      fail("{} is not a Parquet file. Download or copy it again.", path.string());
    }
    if (bytes.size() < 12 || !bytes.ends_with("PAR1")) {
      fail(
          "{} is truncated: the Parquet footer is missing, as after an interrupted download or "
          "recording. Download or copy it again.",
          path.string());
    }
    reader = parquet::ParquetFileReader::Open(
        std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(bytes)));
    const parquet::FileMetaData& metadata = *reader->metadata();
    for (int group = 0; group < metadata.num_row_groups(); ++group) {
      const std::int64_t count = metadata.RowGroup(group)->num_rows();
      if (count < 0 || count > std::numeric_limits<std::int32_t>::max()) {
        throw parquet::ParquetException("a row group has an impossible size");
      }
      group_starts.push_back(group_starts.back() + count);
    }
    for (int index = 0; index < metadata.num_columns(); ++index) {
      const parquet::ColumnDescriptor& leaf = *metadata.schema()->Column(index);
      const std::string& name = metadata.schema()->GetColumnRoot(index)->name();
      const auto [entry, is_new] = leaves.emplace(name, Leaf{index, kind_of(leaf)});
      if (leaf.name() == "bytes") {
        entry->second = {index, kind_of(leaf)};
      } else if (!is_new && metadata.schema()->Column(entry->second.index)->name() != "bytes") {
        entry->second.kind = ColumnKind::kOther;
      }
    }
  }

  [[nodiscard]] int leaf_index(std::string_view column, bool numeric) const {
    const auto found = leaves.find(column);
    if (found == leaves.end()) fail("{} has no column '{}'.", path.string(), column);
    const ColumnKind kind = found->second.kind;
    if (kind == ColumnKind::kOther || numeric != (kind == ColumnKind::kNumbers)) {
      fail("{}: column '{}' does not hold {}.", path.string(), column,
           numeric ? "numbers" : "text or bytes");
    }
    return found->second.index;
  }

  [[nodiscard]] int group_of(std::int64_t row) const {
    return static_cast<int>(std::ranges::upper_bound(group_starts, row) - group_starts.begin() - 1);
  }

  [[nodiscard]] const parquet::ColumnDescriptor& descriptor(int leaf) const {
    return *reader->metadata()->schema()->Column(leaf);
  }

  /// A column chunk without the pages that `skip` chooses by their number of entries.
  [[nodiscard]] std::shared_ptr<parquet::ColumnReader> open_chunk(
      int group, int leaf, const std::function<bool(std::int64_t)>& skip = {}) const {
    auto pages = reader->RowGroup(group)->GetColumnPageReader(leaf);
    // pyarrow may write empty pages, which this reader would take for the chunk's end.
    pages->set_data_page_filter([skip](const parquet::DataPageStats& page) {
      return page.num_values == 0 || (skip && skip(page.num_values));
    });
    return parquet::ColumnReader::Make(&descriptor(leaf), std::move(pages));
  }

  /// The first `row_limit` rows, as a tensor of Value.
  template <class Type, class Value, class Convert = std::identity>
  at::Tensor read_numbers(std::string_view column, int leaf, std::int64_t row_limit,
                          Convert convert = {}) const {
    std::vector<Value> values;
    std::int64_t rows = 0;
    std::size_t row_start = 0;
    std::size_t width = 0;
    const auto end_row = [&] {
      if (rows == 1) width = values.size();
      if (values.size() - row_start != width) {
        fail("{}: row {} of column '{}' has {} values, but row 0 has {}.", path.string(), rows - 1,
             column, values.size() - row_start, width);
      }
      row_start = values.size();
    };
    const auto visit = [&](bool starts_row, const Type::c_type* value) {
      if (starts_row) {
        if (rows == row_limit) return false;
        end_row();
        ++rows;
      }
      if (value == nullptr && !std::is_floating_point_v<Value>) {
        fail("{}: row {} of column '{}' is null.", path.string(), rows - 1, column);
      }
      values.push_back(value != nullptr ? static_cast<Value>(convert(*value))
                                        : std::numeric_limits<Value>::quiet_NaN());
      return true;
    };
    for (int group = 0; std::cmp_less(group + 1, group_starts.size()) && rows < row_limit;
         ++group) {
      const std::int64_t batch =
          std::clamp<std::int64_t>(8 * (group_starts[group + 1] - rows), 1, kLevelsPerRead);
      visit_entries<Type>(*open_chunk(group, leaf), batch, visit);
    }
    end_row();
    if (rows != row_limit) throw parquet::ParquetException("a column has too few rows");
    return at::from_blob(values.data(), {rows, static_cast<std::int64_t>(width)},
                         c10::CppTypeToScalarType<Value>::value)
        .clone();
  }

  [[nodiscard]] at::Tensor numbers(std::string_view column, std::int64_t rows) const {
    const int leaf = leaf_index(column, /*numeric=*/true);
    switch (descriptor(leaf).physical_type()) {
      case parquet::Type::BOOLEAN:
        return read_numbers<parquet::BooleanType, std::uint8_t>(column, leaf, rows).to(at::kBool);
      case parquet::Type::FLOAT:
        return read_numbers<parquet::FloatType, float>(column, leaf, rows);
      case parquet::Type::DOUBLE:
        return read_numbers<parquet::DoubleType, double>(column, leaf, rows);
      case parquet::Type::INT64:
        return read_numbers<parquet::Int64Type, std::int64_t>(column, leaf, rows);
      default:
        const bool is_unsigned = descriptor(leaf).sort_order() == parquet::SortOrder::UNSIGNED;
        return read_numbers<parquet::Int32Type, std::int64_t>(
            column, leaf, rows, [is_unsigned](std::int32_t value) {
              return is_unsigned ? std::int64_t{static_cast<std::uint32_t>(value)} : value;
            });
    }
  }

  /// Appends rows of one group from `first` on, until `items` holds `total`.
  void read_items(int group, int leaf, std::int64_t first, std::size_t total,
                  std::vector<std::string>& items) const {
    std::int64_t to_skip = first - group_starts[group];
    bool skipping = true;
    const auto column = open_chunk(group, leaf, [&](std::int64_t page_rows) {
      skipping = skipping && page_rows <= to_skip;
      if (skipping) to_skip -= page_rows;
      return skipping;
    });
    visit_entries<parquet::ByteArrayType>(*column, 64, [&](bool, const parquet::ByteArray* value) {
      if (to_skip > 0) {
        --to_skip;
      } else {
        items.emplace_back(text_of(value));
      }
      return items.size() < total;
    });
  }

  /// One row of a chunk whose pages are too large to decompress for it.
  std::optional<std::string> indexed_item(int group, int leaf, std::int64_t row) const {
    const auto group_metadata = reader->metadata()->RowGroup(group);
    const auto chunk = group_metadata->ColumnChunk(leaf);
    if (!ParquetItemIndex::suits(*chunk)) return std::nullopt;
    std::unique_lock lock(mutex);
    LazyIndex& lazy = item_indices[{group, leaf}];
    lock.unlock();
    lock = std::unique_lock(lazy.mutex);
    if (!lazy.index) {
      auto index = std::make_unique<ParquetItemIndex>(map.bytes(), *chunk,
                                                      *group_metadata->schema()->Column(leaf));
      visit_entries<parquet::ByteArrayType>(*open_chunk(group, leaf), 64,
                                            [&](bool, const parquet::ByteArray* value) {
                                              index->add_row(text_of(value));
                                              return true;
                                            });
      index->seal();
      lazy.index = std::move(index);
    }
    lock.unlock();
    return lazy.index->item(row - group_starts[group]);
  }

  struct LazyIndex {
    std::mutex mutex;
    std::unique_ptr<ParquetItemIndex> index;
  };

  fs::path path;
  MappedFile map;
  std::unique_ptr<parquet::ParquetFileReader> reader;
  std::vector<std::int64_t> group_starts{0};
  std::map<std::string, Leaf, std::less<>> leaves;
  mutable std::map<std::pair<int, int>, LazyIndex> item_indices;
  mutable std::mutex mutex;
};

ParquetFile::ParquetFile(const fs::path& path) : state_(std::make_unique<State>(path)) {
  state_->guarded([&] { state_->open(); });
}

ParquetFile::~ParquetFile() = default;

std::int64_t ParquetFile::rows() const { return state_->group_starts.back(); }

std::vector<std::string> ParquetFile::column_names() const {
  std::vector<std::string> names;
  names.reserve(state_->leaves.size());
  for (const auto& [name, leaf] : state_->leaves) names.push_back(name);
  return names;
}

ColumnKind ParquetFile::kind(std::string_view column) const {
  const auto found = state_->leaves.find(column);
  return found == state_->leaves.end() ? ColumnKind::kAbsent : found->second.kind;
}

at::Tensor ParquetFile::numbers(std::string_view column) const {
  return state_->guarded([&] { return state_->numbers(column, rows()); });
}

std::int64_t ParquetFile::width(std::string_view column) const {
  const std::int64_t first_row = std::min<std::int64_t>(rows(), 1);
  return state_->guarded([&] { return state_->numbers(column, first_row).size(1); });
}

std::vector<std::string> ParquetFile::items(std::string_view column, std::int64_t first,
                                            std::int64_t count) const {
  const int leaf = state_->leaf_index(column, /*numeric=*/false);
  if (state_->descriptor(leaf).max_repetition_level() > 0) {
    fail("{}: column '{}' holds lists, not one value a row.", state_->path.string(), column);
  }
  if (first < 0 || first + count > rows()) {
    fail("{} has {} rows, so no row {}.", state_->path.string(), rows(), first + count - 1);
  }
  return state_->guarded([&] {
    const auto& starts = state_->group_starts;
    std::vector<std::string> items;
    while (std::ssize(items) < count) {
      const std::int64_t row = first + std::ssize(items);
      const int group = state_->group_of(row);
      if (auto item = count == 1 ? state_->indexed_item(group, leaf, row) : std::nullopt) {
        items.push_back(std::move(*item));
      } else {
        state_->read_items(group, leaf, row, count, items);
      }
      if (first + std::ssize(items) != std::min(first + count, starts[group + 1])) {
        throw parquet::ParquetException("a column's rows are not those of its group");
      }
    }
    return items;
  });
}

std::vector<std::vector<std::string>> ParquetFile::text_lists(std::string_view column) const {
  const int leaf = state_->leaf_index(column, /*numeric=*/false);
  return state_->guarded([&] {
    std::vector<std::vector<std::string>> lists;
    for (int group = 0; std::cmp_less(group + 1, state_->group_starts.size()); ++group) {
      visit_entries<parquet::ByteArrayType>(*state_->open_chunk(group, leaf), 256,
                                            [&](bool starts_row, const parquet::ByteArray* text) {
                                              if (starts_row || lists.empty()) lists.emplace_back();
                                              if (text) lists.back().emplace_back(text_of(text));
                                              return true;
                                            });
    }
    if (std::ssize(lists) != rows()) throw parquet::ParquetException("a column has too few rows");
    return lists;
  });
}

std::int64_t ParquetFile::group_start(std::int64_t row) const {
  return state_->group_starts.at(state_->group_of(row));
}

ParquetValues ParquetFile::group_values(std::string_view column, std::int64_t row) const {
  if (kind(column) == ColumnKind::kAbsent || row < 0 || row >= rows()) {
    fail("{} has no column '{}' with a row {}.", state_->path.string(), column, row);
  }
  return state_->guarded([&] {
    const parquet::SchemaDescriptor& schema = *state_->reader->metadata()->schema();
    const parquet::schema::Node* root =
        schema.GetColumnRoot(state_->leaves.find(column)->second.index);
    const int group = state_->group_of(row);
    std::vector<std::shared_ptr<parquet::ColumnReader>> leaves;
    for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
      if (schema.GetColumnRoot(leaf) == root) leaves.push_back(state_->open_chunk(group, leaf));
    }
    return parquet_values::read(*root, leaves, state_->group_starts[group + 1] - group_start(row));
  });
}

}  // namespace sinew
