#include "formats/message_builder.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace sinew {
namespace {

struct NumpyType {
  std::string_view name;
  at::ScalarType type;
};

constexpr std::array<NumpyType, 12> kMessageTypes{{
    {"|u1", at::kByte},
    {"<f4", at::kFloat},
    {"<f8", at::kDouble},
    {"<f2", at::kHalf},
    {"|i1", at::kChar},
    {"<i2", at::kShort},
    {"<i4", at::kInt},
    {"<i8", at::kLong},
    {"<u2", at::kUInt16},
    {"<u4", at::kUInt32},
    {"<u8", at::kUInt64},
    {"|b1", at::kBool},
}};

std::optional<std::vector<std::int64_t>> array_shape_in(const Json& description) {
  const auto listed = description.find("shape");
  if (listed == description.end() || !listed->is_array() ||
      std::ssize(*listed) > kMaxMessageArrayAxes) {
    return std::nullopt;
  }
  std::vector<std::int64_t> shape;
  // An axis of length 0 must not hide others whose product overflows.
  std::uint64_t room = std::uint64_t{1} << 40U;
  for (const Json& length : *listed) {
    if (!length.is_number_integer() || length.get<std::uint64_t>() > room) return std::nullopt;
    shape.push_back(length.get<std::int64_t>());
    room /= std::max<std::uint64_t>(shape.back(), 1);
  }
  return shape;
}

Json plain_value_of(const at::Tensor& scalar) {
  if (scalar.scalar_type() == at::kBool) return scalar.item<bool>();
  if (scalar.scalar_type() == at::kUInt64) return *scalar.const_data_ptr<std::uint64_t>();
  if (scalar.is_floating_point()) return scalar.item<double>();
  return scalar.to(at::kLong).item<std::int64_t>();
}

}  // namespace

std::string_view numpy_type_name(const at::Tensor& array) {
  const auto* known = std::ranges::find(kMessageTypes, array.scalar_type(), &NumpyType::type);
  if (known == kMessageTypes.end()) {
    fail("NumPy has no type for {}. Convert the array to float32.", toString(array.scalar_type()));
  }
  return known->name;
}

void MessageBuilder::open(Json container) {
  if (!open_.empty() || !container.is_object()) count_value();
  if (depth() == kMaxMessageDepth) {
    refuse(fmt::format("nests more than {} levels deep", kMaxMessageDepth));
  }
  open_.push_back({.container = std::move(container)});
}

void MessageBuilder::close() {
  Level level = std::move(open_.back());
  open_.pop_back();
  Json& members = level.container;
  if (members.contains("__ndarray__") || std::ranges::count(level.keys, "__numpy__") > 0) {
    if (open_.empty()) refuse("is a bare array. Send a map from names to values");
    put_array(array_of(level));
    return;
  }
  if (level.data) members["data"] = checked_text(*level.data);
  if (open_.empty()) {
    message_.values = std::move(members);
  } else if (members.contains("__npgeneric__")) {
    if (!members.contains("data")) refuse("is a NumPy scalar without `data`");
    put(std::move(members["data"]));
  } else {
    put(std::move(members));
  }
}

void MessageBuilder::key(std::string_view name) {
  Level& level = open_.back();
  if (std::ssize(name) > kMaxMessageKeyBytes) {
    refuse(fmt::format("has a key of more than {} bytes", kMaxMessageKeyBytes));
  }
  if (std::ssize(level.keys) == kMaxMessageKeys) {
    refuse(fmt::format("has more than {} keys", kMaxMessageKeys));
  }
  if (std::ranges::count(level.keys, name) > 0) {
    refuse(fmt::format("has the key \"{}\" twice", name));
  }
  level.keys.emplace_back(name);
  level.awaits_value = true;
}

void MessageBuilder::value(Json plain) {
  count_value();
  put(std::move(plain));
}

void MessageBuilder::text(std::string_view characters) { value(checked_text(characters)); }

void MessageBuilder::bytes(std::string_view raw, std::shared_ptr<const void> owner) {
  if (!is_at("data") && !is_at("__numpy__")) {
    text(raw);
    return;
  }
  count_value();
  Level& level = open_.back();
  level.data = raw;
  level.data_owner = std::move(owner);
  level.awaits_value = false;
}

bool MessageBuilder::is_at(std::string_view name) const {
  return !open_.empty() && open_.back().awaits_value && open_.back().keys.back() == name;
}

void MessageBuilder::refuse(std::string_view problem) const {
  const std::string field = path();
  if (field.empty()) fail("{} {}.", source_, problem);
  fail("{}: \"{}\" {}.", source_, field, problem);
}

void MessageBuilder::count_value() {
  if (open_.empty()) refuse("is not a map from names to values");
  if (++values_ > kMaxMessageValues) {
    refuse(fmt::format("is past the limit of {} plain values. Send large ones as NumPy arrays",
                       kMaxMessageValues));
  }
}

void MessageBuilder::put(Json plain) {
  Level& level = open_.back();
  if (level.container.is_array()) {
    level.container.push_back(std::move(plain));
  } else {
    level.container[level.keys.back()] = std::move(plain);
  }
  level.awaits_value = false;
}

void MessageBuilder::put_array(at::Tensor array) {
  if (array.dim() == 0) {
    put(plain_value_of(array));
    return;
  }
  if (std::ssize(message_.arrays) == kMaxMessageArrays) {
    refuse(fmt::format("is past the limit of {} arrays", kMaxMessageArrays));
  }
  if (!message_.arrays.emplace(path(), std::move(array)).second) refuse("is given twice");
  if (open_.back().container.is_array()) put(nullptr);  // Later items keep their places.
  open_.back().awaits_value = false;
}

at::Tensor MessageBuilder::array_of(const Level& level) const {
  const auto named = level.container.find("dtype");
  if (!level.data || named == level.container.end() || !named->is_string()) {
    refuse("is an array that lacks its bytes or its `dtype`");
  }
  const std::string_view name = named->get_ref<const std::string&>();
  const auto* known = std::ranges::find(kMessageTypes, name, &NumpyType::name);
  if (known == kMessageTypes.end()) {
    refuse(
        fmt::format("has the dtype \"{:.32}\". Send little-endian numbers, such as uint8 (|u1) "
                    "or float32 (<f4)",
                    name));
  }
  const auto shape = array_shape_in(level.container);
  if (!shape) refuse("is an array with an impossible `shape`");
  const auto needed = c10::multiply_integers(*shape) * c10::elementSize(known->type);
  if (needed != level.data->size()) {
    refuse(fmt::format("has {} bytes, but its shape {} and dtype {} need {}", level.data->size(),
                       *shape, name, needed));
  }
  // Only bytes can be read where they lie, since the message aligns nothing.
  if (known->type == at::kByte && level.data_owner && needed > 0) {
    return at::from_blob(
        const_cast<char*>(level.data->data()), *shape, [owner = level.data_owner](void*) {},
        at::kByte);
  }
  const bool is_bool = known->type == at::kBool;
  const at::Tensor array = at::empty(*shape, is_bool ? at::kByte : known->type);
  if (needed > 0) std::memcpy(array.mutable_data_ptr(), level.data->data(), needed);
  return is_bool ? array.ne(0) : array;
}

Json MessageBuilder::checked_text(std::string_view characters) const {
  if (std::ssize(characters) > kMaxMessageTextBytes) {
    refuse(fmt::format("has more than {} bytes of text. Send a picture as a NumPy array",
                       kMaxMessageTextBytes));
  }
  return characters;
}

std::string MessageBuilder::path() const {
  std::vector<std::string> steps;
  for (const Level& level : open_) {
    if (level.container.is_array()) steps.push_back(std::to_string(level.container.size()));
    if (level.awaits_value) steps.push_back(level.keys.back());
  }
  return fmt::format("{}", fmt::join(steps, "/"));
}

}  // namespace sinew
