#include "formats/safetensors.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/json.h"

namespace sinew {
namespace {

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;
constexpr std::size_t kMaxRank = 16;

constexpr std::array<std::pair<std::string_view, at::ScalarType>, 13> kTensorTypes{{
    {"F32", at::kFloat},
    {"BF16", at::kBFloat16},
    {"F16", at::kHalf},
    {"F64", at::kDouble},
    {"I64", at::kLong},
    {"I32", at::kInt},
    {"I16", at::kShort},
    {"I8", at::kChar},
    {"U8", at::kByte},
    {"U16", at::kUInt16},
    {"U32", at::kUInt32},
    {"U64", at::kUInt64},
    {"BOOL", at::kBool},
}};

[[noreturn]] void fail_as_damaged(const fs::path& path, std::string_view cause) {
  fail("{} is truncated or is not a safetensors file: {}. Copy or download it again.", path, cause);
}

SafetensorsFile::Entry parse_tensor_entry(const Json& description, std::string_view data,
                                          const fs::path& path, const std::string& name) {
  const std::string source = fmt::format("{}: tensor {}", path, name);
  const auto type_name = json_get<std::string>(description, "dtype", source);
  const auto* type = std::ranges::find_if(
      kTensorTypes, [&](const auto& known) { return known.first == type_name; });
  if (type == kTensorTypes.end()) {
    fail("{} has the unsupported type {}. Save it as F32, BF16 or F16.", source, type_name);
  }
  const auto shape = json_get<std::vector<std::int64_t>>(description, "shape", source);
  const auto [begin, end] =
      json_get<std::array<std::uint64_t, 2>>(description, "data_offsets", source);
  if (end > data.size()) {
    fail_as_damaged(
        path, fmt::format("tensor {} ends {} bytes past the file's end", name, end - data.size()));
  }
  auto bytes = static_cast<std::int64_t>(at::elementSize(type->second));
  bool is_valid = begin <= end && shape.size() <= kMaxRank;
  // An axis of length 0 must not hide others whose product overflows.
  for (const std::int64_t length : shape) {
    is_valid = is_valid && length >= 0 &&
               !__builtin_mul_overflow(bytes, std::max<std::int64_t>(length, 1), &bytes);
  }
  if (std::ranges::count(shape, 0) > 0) bytes = 0;
  if (!is_valid || std::cmp_not_equal(bytes, end - begin)) {
    fail_as_damaged(path, fmt::format("the shape of tensor {} does not match its bytes", name));
  }
  return {.dtype = type->second, .shape = shape, .bytes = data.substr(begin, end - begin)};
}

}  // namespace

SafetensorsFile::SafetensorsFile(const fs::path& path) : MappedTensors(path) {
  std::string_view bytes = file_bytes();
  std::uint64_t header_bytes = 0;
  if (bytes.size() < sizeof(header_bytes)) {
    fail_as_damaged(path, fmt::format("it has only {} bytes", bytes.size()));
  }
  std::memcpy(&header_bytes, bytes.data(), sizeof(header_bytes));
  bytes.remove_prefix(sizeof(header_bytes));
  if (header_bytes > std::min<std::uint64_t>(bytes.size(), kMaxHeaderBytes)) {
    fail_as_damaged(path, "its header is longer than the file, or than 100 MB");
  }
  const std::string source = fmt::format("The header of {}", path);
  const Json header = parse_json(bytes.substr(0, header_bytes), source);
  if (!header.is_object()) fail_as_damaged(path, "its header is not a JSON object");
  for (const auto& [name, description] : header.items()) {
    if (name != "__metadata__") {
      add(name, parse_tensor_entry(description, bytes.substr(header_bytes), path, name));
    } else if (!description.is_null()) {
      metadata_ = json_as<TensorMetadata>(description, source);
    }
  }
}

SafetensorsLayout::SafetensorsLayout(const fs::path& path, std::vector<Entry> tensors,
                                     const TensorMetadata& metadata)
    : entries(std::move(tensors)) {
  // Wider types first, so that every tensor is aligned.
  std::ranges::sort(entries, [](const Entry& a, const Entry& b) {
    const std::size_t width = at::elementSize(a.dtype);
    return width == at::elementSize(b.dtype) ? a.name < b.name : width > at::elementSize(b.dtype);
  });
  Json description = Json::object();
  if (!metadata.empty()) description["__metadata__"] = metadata;
  for (Entry& entry : entries) {
    const auto* type = std::ranges::find_if(
        kTensorTypes, [&](const auto& known) { return known.second == entry.dtype; });
    if (type == kTensorTypes.end()) {
      fail("Cannot write {}: {} has an unsupported type.", path, entry.name);
    }
    entry.offset = bytes;
    bytes += c10::multiply_integers(entry.shape) *
             static_cast<std::int64_t>(at::elementSize(entry.dtype));
    description[entry.name] = {
        {"dtype", type->first}, {"shape", entry.shape}, {"data_offsets", {entry.offset, bytes}}};
  }
  std::string text = dump_json(description);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();
  header = std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
  for (Entry& entry : entries) entry.offset += std::ssize(header);
  bytes += std::ssize(header);
}

void write_safetensors(const fs::path& path, const NamedTensors& tensors,
                       const TensorMetadata& metadata) {
  std::vector<SafetensorsLayout::Entry> entries;
  for (const auto& [name, tensor] : tensors) {
    entries.push_back({.name = name, .dtype = tensor.scalar_type(), .shape = tensor.sizes().vec()});
  }
  const SafetensorsLayout layout(path, std::move(entries), metadata);
  AtomicFile file(path);
  file.write(layout.header);
  for (const SafetensorsLayout::Entry& entry : layout.entries) {
    const at::Tensor dense = tensors.at(entry.name).detach().cpu().contiguous();
    file.write({static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
  }
  file.commit();
}

Batch read_batch(const fs::path& path) {
  const SafetensorsFile file(path);
  Batch batch{.tensors = file.read_all()};
  if (const auto task = file.metadata().find("task"); task != file.metadata().end()) {
    batch.task = json_as<std::vector<std::string>>(
        task->second, fmt::format("{}: the metadata \"task\" (one instruction per sample)", path));
  }
  return batch;
}

void write_batch(const fs::path& path, const Batch& batch) {
  write_safetensors(path, batch.tensors, {{"task", dump_json(batch.task)}});
}

}  // namespace sinew
