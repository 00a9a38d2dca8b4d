#include "formats/parquet_values.h"

#include <parquet/column_reader.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>
#include <parquet/schema.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "base/json.h"

namespace sinew {
namespace {

namespace schema = parquet::schema;

struct EntryLevels {
  std::int16_t repetition = 0;
  std::int16_t definition = 0;
};

template <class T>
std::string_view bytes_of_plain(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

template <class T>
T plain_at_front(std::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
  return value;
}

void append_entry(std::string& row, EntryLevels levels, std::optional<std::string_view> value) {
  row += bytes_of_plain(levels);
  if (!value) return;
  row += bytes_of_plain(static_cast<std::uint32_t>(value->size()));
  row += *value;
}

/// Calls `visit` with a value of the library's tag for that type.
template <class Visit>
void with_physical_type(parquet::Type::type type, const Visit& visit) {
  switch (type) {
    case parquet::Type::BOOLEAN:
      return visit(parquet::BooleanType());
    case parquet::Type::INT32:
      return visit(parquet::Int32Type());
    case parquet::Type::INT64:
      return visit(parquet::Int64Type());
    case parquet::Type::INT96:
      return visit(parquet::Int96Type());
    case parquet::Type::FLOAT:
      return visit(parquet::FloatType());
    case parquet::Type::DOUBLE:
      return visit(parquet::DoubleType());
    case parquet::Type::BYTE_ARRAY:
      return visit(parquet::ByteArrayType());
    default:
      return visit(parquet::FLBAType());
  }
}

template <class Value>
std::string_view bytes_of_value(const Value& value, const parquet::ColumnDescriptor& leaf) {
  if constexpr (std::same_as<Value, parquet::ByteArray>) {
    return {reinterpret_cast<const char*>(value.ptr), value.len};
  } else if constexpr (std::same_as<Value, parquet::FLBA>) {
    return {reinterpret_cast<const char*>(value.ptr), static_cast<std::size_t>(leaf.type_length())};
  } else {
    return bytes_of_plain(value);
  }
}

template <class Value>
Value value_of_bytes(std::string_view bytes) {
  if constexpr (std::same_as<Value, parquet::ByteArray>) {
    return parquet::ByteArray(bytes);
  } else if constexpr (std::same_as<Value, parquet::FLBA>) {
    return parquet::FLBA(reinterpret_cast<const std::uint8_t*>(bytes.data()));
  } else {
    return plain_at_front<Value>(bytes);
  }
}

/// Appends a leaf's entries to `rows`, and returns how many rows it has. `lift` is added to the
/// definition levels.
template <class Type>
std::int64_t read_leaf_entries(parquet::ColumnReader& leaf, int lift,
                               std::vector<std::string>& rows) {
  constexpr std::int64_t kBatch = 256;
  auto& reader = dynamic_cast<parquet::TypedColumnReader<Type>&>(leaf);
  std::array<std::int16_t, kBatch> definition{};
  std::array<std::int16_t, kBatch> repetition{};
  std::array<typename Type::c_type, kBatch> values{};
  std::int64_t row = -1;
  while (reader.HasNext()) {
    std::int64_t value_count = 0;
    const std::int64_t count =
        reader.ReadBatch(kBatch, definition.data(), repetition.data(), values.data(), &value_count);
    if (count <= 0) throw parquet::ParquetException("a page holds fewer values than it states");
    const auto* next = values.data();
    for (std::int64_t i = 0; i < count; ++i) {
      if (repetition[i] == 0 && ++row == std::ssize(rows)) rows.emplace_back();
      if (row < 0) throw parquet::ParquetException("a column starts within a row");
      std::optional<std::string_view> value;
      if (definition[i] == leaf.descr()->max_definition_level()) {
        value = bytes_of_value(*next++, *leaf.descr());
      }
      const auto level = static_cast<std::int16_t>(definition[i] + lift);
      if (level > 0) append_entry(rows[row], {repetition[i], level}, value);
    }
  }
  return row + 1;
}

/// Takes one leaf's entries off the front of each of `rows`.
template <class Type>
void write_leaf_entries(parquet::ColumnWriter& leaf, std::span<std::string_view> rows) {
  using Value = Type::c_type;
  // A vector of bool has no array to point at, so that type is kept in bytes.
  using Kept = std::conditional_t<std::same_as<Value, bool>, std::uint8_t, Value>;
  std::vector<std::int16_t> definition;
  std::vector<std::int16_t> repetition;
  std::vector<Kept> values;
  const auto take = [](std::string_view& row, std::size_t size) {
    if (size > row.size()) throw parquet::ParquetException("a column's parts do not fit together");
    return std::exchange(row, row.substr(size)).substr(0, size);
  };
  for (std::string_view& row : rows) {
    do {
      const auto levels =
          row.empty() ? EntryLevels() : plain_at_front<EntryLevels>(take(row, sizeof(EntryLevels)));
      definition.push_back(levels.definition);
      repetition.push_back(levels.repetition);
      if (levels.definition < leaf.descr()->max_definition_level()) continue;
      const auto size = plain_at_front<std::uint32_t>(take(row, sizeof(std::uint32_t)));
      values.push_back(value_of_bytes<Kept>(take(row, size)));
    } while (row.size() >= sizeof(EntryLevels) && plain_at_front<EntryLevels>(row).repetition > 0);
  }
  // The library wants an address even for no values.
  values.emplace_back();
  dynamic_cast<parquet::TypedColumnWriter<Type>&>(leaf).WriteBatch(
      std::ssize(definition), definition.data(), repetition.data(),
      reinterpret_cast<const Value*>(values.data()));
}

schema::NodePtr copy_node(const schema::Node& node, const std::string& name,
                          parquet::Repetition::type repetition) {
  if (const auto* leaf = dynamic_cast<const schema::PrimitiveNode*>(&node)) {
    return schema::PrimitiveNode::Make(name, repetition, node.logical_type(), leaf->physical_type(),
                                       leaf->type_length());
  }
  const auto& group = dynamic_cast<const schema::GroupNode&>(node);
  schema::NodeVector fields;
  for (int i = 0; i < group.field_count(); ++i) {
    const schema::Node& field = *group.field(i);
    fields.push_back(copy_node(field, field.name(), field.repetition()));
  }
  return schema::GroupNode::Make(name, repetition, fields,
                                 node.logical_type()->is_none() ? nullptr : node.logical_type());
}

/// Without the names of a list's inner levels, which differ from writer to writer.
std::string describe_node(const schema::Node& node) {
  const char* mark = node.is_required() ? "!" : (node.is_repeated() ? "*" : "");
  if (const auto* leaf = dynamic_cast<const schema::PrimitiveNode*>(&node)) {
    const parquet::LogicalType& logical = *node.logical_type();
    const bool is_plain = logical.is_none() || logical.Equals(*parquet::LogicalType::Int(64, true));
    return fmt::format("{}{}{}", parquet::TypeToString(leaf->physical_type(), leaf->type_length()),
                       is_plain ? "" : " " + logical.ToString(), mark);
  }
  const auto& group = dynamic_cast<const schema::GroupNode&>(node);
  const bool is_list =
      group.field_count() == 1 && (node.is_repeated() || group.field(0)->is_repeated());
  std::vector<std::string> fields;
  fields.reserve(group.field_count());
  for (int i = 0; i < group.field_count(); ++i) {
    fields.push_back((is_list ? "" : group.field(i)->name() + ": ") +
                     describe_node(*group.field(i)));
  }
  return fmt::format("({}){}", fmt::join(fields, ", "), mark);
}

int count_leaves(const schema::Node& node) {
  const auto* group = dynamic_cast<const schema::GroupNode*>(&node);
  if (group == nullptr) return 1;
  int count = 0;
  for (int i = 0; i < group->field_count(); ++i) count += count_leaves(*group->field(i));
  return count;
}

}  // namespace

ParquetValues parquet_values::read(const schema::Node& column,
                                   std::span<const std::shared_ptr<parquet::ColumnReader>> leaves,
                                   std::int64_t rows) {
  ParquetValues values{.schema = renamed(column, column.name())};
  values.type = describe_node(*values.schema);
  for (const auto& leaf : leaves) {
    with_physical_type(leaf->type(), [&]<class Type>(Type) {
      if (read_leaf_entries<Type>(*leaf, column.is_required() ? 1 : 0, values.rows) != rows) {
        throw parquet::ParquetException("a column's rows are not those of its group");
      }
    });
  }
  return values;
}

schema::NodePtr parquet_values::renamed(const schema::Node& column, const std::string& name) {
  return copy_node(column, name,
                   column.is_required() ? parquet::Repetition::OPTIONAL : column.repetition());
}

void parquet_values::write(parquet::RowGroupWriter& group, const ParquetValues& values) {
  std::vector<std::string_view> rows(values.rows.begin(), values.rows.end());
  for (int left = count_leaves(*values.schema); left > 0; --left) {
    parquet::ColumnWriter& leaf = *group.NextColumn();
    with_physical_type(leaf.type(),
                       [&]<class Type>(Type) { write_leaf_entries<Type>(leaf, rows); });
  }
}

ParquetValues ParquetValues::of(std::span<const Json> items) {
  const auto all_are = [&](auto is_such) {
    return std::ranges::all_of(
        items, [&](const Json& item) { return item.is_null() || std::invoke(is_such, item); });
  };
  const bool are_texts = all_are(&Json::is_string);
  parquet::Type::type type = parquet::Type::BYTE_ARRAY;
  if (all_are(&Json::is_number)) type = parquet::Type::DOUBLE;
  if (all_are(&Json::is_number_integer)) type = parquet::Type::INT64;
  if (all_are(&Json::is_boolean)) type = parquet::Type::BOOLEAN;
  const auto bytes_of_item = [&](const Json& item) {
    if (type == parquet::Type::BOOLEAN) return std::string(bytes_of_plain(item.get<bool>()));
    if (type == parquet::Type::INT64) return std::string(bytes_of_plain(item.get<std::int64_t>()));
    if (type == parquet::Type::DOUBLE) return std::string(bytes_of_plain(item.get<double>()));
    return are_texts ? item.get<std::string>() : dump_json(item);
  };
  const auto logical = type == parquet::Type::BYTE_ARRAY ? parquet::LogicalType::String()
                                                         : parquet::LogicalType::None();
  ParquetValues values{
      .schema = schema::PrimitiveNode::Make("item", parquet::Repetition::OPTIONAL, logical, type)};
  values.type = describe_node(*values.schema);
  for (const Json& item : items) {
    std::string& row = values.rows.emplace_back();
    if (!item.is_null()) append_entry(row, {.definition = 1}, bytes_of_item(item));
  }
  return values;
}

}  // namespace sinew
