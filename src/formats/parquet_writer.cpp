#include <ATen/ATen.h>
#include <arrow/io/interfaces.h>
#include <arrow/result.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>
#include <parquet/properties.h>
#include <parquet/schema.h>

#include <optional>

#include "base/error.h"
#include "formats/parquet.h"
#include "formats/parquet_values.h"

namespace sinew {
namespace {

using parquet::LogicalType;
using parquet::Repetition;
using parquet::schema::GroupNode;
using parquet::schema::NodePtr;
using parquet::schema::PrimitiveNode;
using Levels = std::vector<std::int16_t>;

/// Collects what the library writes, so that disk errors are raised by our own code.
class PendingBytes final : public arrow::io::OutputStream {
 public:
  using OutputStream::Write;
  arrow::Status Write(const void* data, std::int64_t size) override {
    bytes_.append(static_cast<const char*>(data), size);
    position_ += size;
    return arrow::Status::OK();
  }
  arrow::Status Close() override { return arrow::Status::OK(); }
  [[nodiscard]] arrow::Result<std::int64_t> Tell() const override { return position_; }
  [[nodiscard]] bool closed() const override { return false; }

  std::string take() { return std::exchange(bytes_, {}); }
  [[nodiscard]] std::int64_t position() const { return position_; }

 private:
  std::string bytes_;
  std::int64_t position_ = 0;
};

NodePtr leaf_node(const std::string& name, parquet::Type::type type,
                  const std::shared_ptr<const LogicalType>& logical = LogicalType::None()) {
  return PrimitiveNode::Make(name, Repetition::OPTIONAL, logical, type);
}

NodePtr text_node(const std::string& name) {
  return leaf_node(name, parquet::Type::BYTE_ARRAY, LogicalType::String());
}

NodePtr list_node(const std::string& name, const NodePtr& element) {
  return GroupNode::Make(name, Repetition::OPTIONAL,
                         {GroupNode::Make("list", Repetition::REPEATED, {element})},
                         LogicalType::List());
}

NodePtr number_node(const std::string& name, at::ScalarType dtype) {
  if (dtype == at::kBool) return leaf_node(name, parquet::Type::BOOLEAN);
  if (dtype == at::kFloat) return leaf_node(name, parquet::Type::FLOAT);
  if (dtype == at::kDouble) return leaf_node(name, parquet::Type::DOUBLE);
  if (dtype == at::kLong) return leaf_node(name, parquet::Type::INT64);
  if (!at::isIntegralType(dtype, /*includeBool=*/false) || at::elementSize(dtype) > 4) {
    fail("Values of type {} cannot be written to a Parquet table.", c10::toString(dtype));
  }
  const auto bits = static_cast<int>(8 * at::elementSize(dtype));
  return leaf_node(name, parquet::Type::INT32, LogicalType::Int(bits, at::isSignedType(dtype)));
}

NodePtr column_node(const ParquetColumn& column) {
  if (const auto* tensor = std::get_if<at::Tensor>(&column.values)) {
    const auto name_at = [&](std::int64_t depth) { return depth == 0 ? column.name : "element"; };
    NodePtr node = number_node(name_at(tensor->dim() - 1), tensor->scalar_type());
    for (std::int64_t depth = tensor->dim() - 2; depth >= 0; --depth) {
      node = list_node(name_at(depth), node);
    }
    return node;
  }
  if (const auto* copied = std::get_if<const ParquetValues*>(&column.values)) {
    return parquet_values::renamed(*(*copied)->schema, column.name);
  }
  if (std::holds_alternative<ParquetColumn::Texts>(column.values)) return text_node(column.name);
  if (std::holds_alternative<ParquetColumn::TextLists>(column.values)) {
    return list_node(column.name, text_node("element"));
  }
  return GroupNode::Make(column.name, Repetition::OPTIONAL,
                         {leaf_node("bytes", parquet::Type::BYTE_ARRAY), text_node("path")});
}

/// Writes the next leaf of the group. Without `definition`, no value is null.
template <class Type>
void write_leaf(parquet::RowGroupWriter& group, const typename Type::c_type* values,
                std::int64_t count, const Levels& repetition = {}, Levels definition = {}) {
  auto& writer = dynamic_cast<parquet::TypedColumnWriter<Type>&>(*group.NextColumn());
  if (definition.empty()) definition.assign(count, writer.descr()->max_definition_level());
  writer.WriteBatch(count, definition.data(), repetition.data(), values);
}

/// For each value, the depth of the innermost list that it continues.
Levels repetition_levels(const at::Tensor& tensor) {
  if (tensor.dim() == 1) return {};
  Levels levels(tensor.numel(), static_cast<std::int16_t>(tensor.dim() - 1));
  std::int64_t stride = 1;
  for (std::int64_t axis = tensor.dim() - 1; axis > 0; --axis) {
    stride *= tensor.size(axis);
    for (std::int64_t i = 0; i < tensor.numel(); i += stride) {
      levels[i] = static_cast<std::int16_t>(axis - 1);
    }
  }
  return levels;
}

template <class Type>
void write_numbers(parquet::RowGroupWriter& group, const at::Tensor& tensor) {
  using Value = Type::c_type;
  const at::Tensor values = tensor.to(c10::CppTypeToScalarType<Value>::value).contiguous();
  write_leaf<Type>(group, values.const_data_ptr<Value>(), values.numel(),
                   repetition_levels(values));
}

void write_values(parquet::RowGroupWriter& group, const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kBool:
      write_numbers<parquet::BooleanType>(group, tensor);
      break;
    case at::kFloat:
      write_numbers<parquet::FloatType>(group, tensor);
      break;
    case at::kDouble:
      write_numbers<parquet::DoubleType>(group, tensor);
      break;
    case at::kLong:
      write_numbers<parquet::Int64Type>(group, tensor);
      break;
    default:
      write_numbers<parquet::Int32Type>(group, tensor);
  }
}

void write_values(parquet::RowGroupWriter& group, const ParquetColumn::Texts& texts) {
  std::vector<parquet::ByteArray> values;
  values.reserve(texts.rows.size());
  for (const std::string& text : texts.rows) values.emplace_back(std::string_view(text));
  write_leaf<parquet::ByteArrayType>(group, values.data(), std::ssize(values));
}

void write_values(parquet::RowGroupWriter& group, const ParquetColumn::TextLists& lists) {
  constexpr std::int16_t kEmptyList = 1;
  constexpr std::int16_t kPresent = 3;
  std::vector<parquet::ByteArray> values;
  Levels repetition;
  Levels definition;
  for (const auto& list : lists.rows) {
    for (const std::string& text : list) values.emplace_back(std::string_view(text));
    repetition.push_back(0);
    definition.push_back(list.empty() ? kEmptyList : kPresent);
    for (std::size_t i = 1; i < list.size(); ++i) {
      repetition.push_back(1);
      definition.push_back(kPresent);
    }
  }
  write_leaf<parquet::ByteArrayType>(group, values.data(), std::ssize(definition), repetition,
                                     definition);
}

void write_values(parquet::RowGroupWriter& group, const ParquetColumn::Pictures& pictures) {
  constexpr std::int16_t kNullPath = 1;
  write_values(group, ParquetColumn::Texts{pictures.rows});
  const parquet::ByteArray none;
  write_leaf<parquet::ByteArrayType>(group, &none, std::ssize(pictures.rows), {},
                                     Levels(pictures.rows.size(), kNullPath));
}

void write_values(parquet::RowGroupWriter& group, const ParquetValues* values) {
  parquet_values::write(group, *values);
}

}  // namespace

struct ParquetWriter::State {
  explicit State(const fs::path& path) : file(path) {}

  void open(std::span<const ParquetColumn> columns) {
    // Pages are closed only between batches. Small ones let a reader reach one picture cheaply,
    // and uncompressed ones let it do so in place.
    parquet::WriterProperties::Builder properties;
    properties.compression(parquet::Compression::SNAPPY)
        ->disable_dictionary()
        ->disable_statistics()
        ->disable_write_page_index()
        ->write_batch_size(64);
    parquet::schema::NodeVector fields;
    for (const ParquetColumn& column : columns) {
      fields.push_back(column_node(column));
      if (std::holds_alternative<ParquetColumn::Pictures>(column.values)) {
        properties.compression(column.name + ".bytes", parquet::Compression::UNCOMPRESSED);
      }
    }
    const auto schema = GroupNode::Make("schema", Repetition::REQUIRED, fields);
    writer = parquet::ParquetFileWriter::Open(pending, std::static_pointer_cast<GroupNode>(schema),
                                              properties.build(), metadata);
  }

  AtomicFile file;
  std::shared_ptr<arrow::KeyValueMetadata> metadata;
  std::shared_ptr<PendingBytes> pending = std::make_shared<PendingBytes>();
  std::unique_ptr<parquet::ParquetFileWriter> writer;
};

ParquetWriter::ParquetWriter(const fs::path& path,
                             const std::map<std::string, std::string>& metadata)
    : state_(std::make_unique<State>(path)) {
  if (!metadata.empty()) state_->metadata = std::make_shared<arrow::KeyValueMetadata>();
  for (const auto& [key, value] : metadata) state_->metadata->Append(key, value);
}

ParquetWriter::~ParquetWriter() = default;

void ParquetWriter::write(std::span<const ParquetColumn> columns) {
  if (!state_->writer) state_->open(columns);
  parquet::RowGroupWriter& group = *state_->writer->AppendRowGroup();
  for (const ParquetColumn& column : columns) {
    std::visit([&](const auto& values) { write_values(group, values); }, column.values);
  }
  group.Close();
  state_->file.write(state_->pending->take());
}

std::int64_t ParquetWriter::bytes_written() const { return state_->pending->position(); }

void ParquetWriter::finish(Durability durability) {
  if (!state_->writer) state_->open({});
  state_->writer->Close();
  state_->file.write(state_->pending->take());
  state_->file.commit(durability);
}

}  // namespace sinew
