#include "data/rlds/schema.h"

#include <c10/core/DynamicCast.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/json.h"
#include "base/text.h"
#include "data/frame_tensors.h"
#include "formats/image.h"
#include "formats/record_codecs.h"
#include "formats/tf_example.h"

namespace sinew::rlds {
namespace {

constexpr std::int64_t kMaxStepValues = 100'000'000;
constexpr std::size_t kMaxLeaves = 4096;
constexpr std::string_view kStepsPrefix = "steps/";

struct NumberType {
  std::string_view name;
  at::ScalarType stored;
  /// The narrowest of a feature's dtypes that holds it.
  const char* dtype;
};

constexpr auto kNumberTypes = std::to_array<NumberType>({
    {"float16", at::kHalf, "float32"},
    {"bfloat16", at::kBFloat16, "float32"},
    {"float32", at::kFloat, "float32"},
    {"float64", at::kDouble, "float64"},
    {"bool", at::kBool, "bool"},
    {"int8", at::kChar, "int8"},
    {"int16", at::kShort, "int16"},
    {"int32", at::kInt, "int32"},
    {"int64", at::kLong, "int64"},
    {"uint8", at::kByte, "uint8"},
    {"uint16", at::kUInt16, "int32"},
    {"uint32", at::kUInt32, "int64"},
    {"uint64", at::kUInt64, "int64"},
});

std::string feature_name(std::string_view key, bool is_camera) {
  constexpr std::string_view kObservation = "observation.";
  constexpr std::array kOwnNames{"episode_index", "frame_index", "index",
                                 "task",          "task_index",  "timestamp"};
  std::string whole = replace_all(key, "/", ".");
  std::string name = whole.substr(key.starts_with(kStepsPrefix) ? kStepsPrefix.size() : 0);
  if (std::ranges::count(kOwnNames, name) > 0) {
    return name == whole ? "episode." + name : whole;
  }
  if (!is_camera || !name.starts_with(kObservation)) return name;
  return std::string(kCameraPrefix) + name.substr(kObservation.size());
}

class SchemaReader {
 public:
  explicit SchemaReader(std::string source) : source_(std::move(source)) {}

  Schema read() {
    const Json root = read_json(source_);
    if (!root.contains("featuresDict")) {
      fail(
          "{} has no featuresDict, so it is not from TensorFlow Datasets 4.5 or later. Build the "
          "dataset again with a newer one.",
          source_);
    }
    visit(root, "");
    if (std::ranges::all_of(schema_.leaves, &Leaf::is_of_episode)) {
      fail("{} has no `steps` with features to read, so this is not an RLDS dataset.{}", source_,
           schema_.remarks.empty() ? "" : " " + schema_.remarks.front());
    }
    std::ranges::sort(schema_.leaves, {}, [](const Leaf& leaf) { return leaf.feature.name; });
    std::ranges::sort(schema_.remarks);
    return schema_;
  }

 private:
  void visit(const Json& node, const std::string& key) {
    const std::string where = fmt::format("{}: {}", source_, key.empty() ? "features" : key);
    if (node.contains("featuresDict")) {
      using Members = std::map<std::string, Json>;
      for (const auto& [name, member] :
           json_get_or(node["featuresDict"], "features", Members{}, where)) {
        visit(member, key.empty() ? name : fmt::format("{}/{}", key, name));
      }
    } else if (node.contains("sequence") && key == "steps") {
      visit(json_member(node["sequence"], "feature", where), key);
    } else if (node.contains("tensor")) {
      add_tensor(node["tensor"], key, where);
    } else if (node.contains("image")) {
      add_picture(node["image"], key, where);
    } else if (node.contains("text")) {
      add({.key = key, .feature = {.dtype = "string", .shape = {1}}, .storage = Storage::kText});
    } else if (node.contains("classLabel")) {
      add_tensor({{"dtype", "int64"}}, key, where);
    } else {
      leave_out(key, "it is not a tensor, a picture or a text");
    }
  }

  static std::vector<std::int64_t> shape_in(const Json& described, const std::string& where) {
    return json_get_or(json_get_or(described, "shape", Json::object(), where), "dimensions",
                       std::vector<std::int64_t>{}, where);
  }

  void add_tensor(const Json& described, const std::string& key, const std::string& where) {
    const auto dtype = json_get<std::string>(described, "dtype", where);
    const auto encoding =
        lower_case(json_get_or<std::string>(described, "encoding", "none", where));
    Leaf leaf{.key = key, .feature = {.dtype = "string", .shape = shape_in(described, where)}};
    std::vector<std::int64_t>& shape = leaf.feature.shape;
    if (shape.empty()) shape = {1};
    const auto* type = std::ranges::find(kNumberTypes, dtype, &NumberType::name);
    if (json_get_or(described, "optional", false, where) || std::ranges::min(shape) < 1) {
      leave_out(key, "its size is not fixed");
    } else if (dtype == "string" && encoding == "none" && std::ranges::max(shape) == 1) {
      leaf.storage = Storage::kText;
      add(leaf);
    } else if (type == kNumberTypes.end()) {
      leave_out(key, fmt::format("it is a tensor of {}", dtype));
    } else {
      leaf.stored_type = type->stored;
      leaf.type = *tensor_type(type->dtype);
      leaf.storage = storage_of(encoding, leaf.stored_type, where);
      const bool is_camera = dtype == "uint8" && shape.size() == 3 && shape[2] == 3;
      leaf.feature.dtype = is_camera ? "image" : type->dtype;
      require_bounded(shape, where);
      add(leaf);
    }
  }

  static Storage storage_of(const std::string& encoding, at::ScalarType type,
                            const std::string& where) {
    if (encoding == "bytes") return Storage::kRaw;
    if (encoding == "zlib") return Storage::kZlib;
    if (encoding != "none") {
      fail("{} has the encoding \"{}\", and Sinew reads none, bytes and zlib.", where, encoding);
    }
    return at::isFloatingType(type) ? Storage::kFloats : Storage::kIntegers;
  }

  static void require_bounded(std::span<const std::int64_t> shape, const std::string& where) {
    std::int64_t values = 1;
    for (const std::int64_t size : shape) {
      if (size > kMaxStepValues / values) {
        fail("{} has the shape {}, and the limit is {} values a step. Check the file.", where,
             shape, kMaxStepValues);
      }
      values *= size;
    }
  }

  void add_picture(const Json& described, const std::string& key, const std::string& where) {
    const std::vector<std::int64_t> shape = shape_in(described, where);
    if (shape.size() != 3 || std::max(shape[0], shape[1]) > kMaxPictureSide) {
      fail("{} has the shape {}. A picture's is [height, width, channels], with sides up to {}.",
           where, shape, kMaxPictureSide);
    }
    if (json_get_or<std::string>(described, "dtype", "uint8", where) != "uint8") {
      leave_out(key, "Sinew does not read depth cameras");
      return;
    }
    const bool is_open = std::min(shape[0], shape[1]) < 1;
    add({.key = key,
         .feature = {.dtype = "image",
                     .shape = {is_open ? -1 : shape[0], is_open ? -1 : shape[1], 3}},
         .storage = Storage::kPicture,
         .channels = shape[2]});
  }

  void add(Leaf leaf) {
    leaf.feature.name = feature_name(leaf.key, leaf.feature.is_camera());
    leaf.is_of_episode = !leaf.key.starts_with(kStepsPrefix);
    if (schema_.leaves.size() == kMaxLeaves) {
      fail("{} has more than {} features, the limit. Check the file.", source_, kMaxLeaves);
    }
    if (const Leaf* other = schema_.find(leaf.feature.name)) {
      // The steps' own value is the one to keep.
      if (other->is_of_episode == leaf.is_of_episode) {
        leave_out(leaf.key, fmt::format("its name would be that of '{}'", other->key));
        return;
      }
      Leaf& renamed = leaf.is_of_episode ? leaf : schema_.leaves[other - schema_.leaves.data()];
      renamed.feature.name.insert(0, "episode.");
    }
    schema_.leaves.push_back(std::move(leaf));
  }

  void leave_out(std::string_view key, std::string_view reason) {
    schema_.remarks.push_back(fmt::format("'{}' is left out: {}.", key, reason));
  }

  std::string source_;
  Schema schema_;
};

/// `raw` holds numbers of the leaf's stored type, which is narrower than its feature's or unsigned.
void widen(const Leaf& leaf, std::string_view raw, char* value) {
  const std::size_t size = c10::elementSize(leaf.stored_type);
  for (std::size_t at = 0; at < raw.size(); at += size, value += c10::elementSize(leaf.type)) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, raw.data() + at, size);
    if (at::isFloatingType(leaf.type)) {
      c10::cast_and_store(leaf.type, value, c10::fetch_and_cast<float>(leaf.stored_type, &bits));
    } else {
      c10::cast_and_store(leaf.type, value, static_cast<std::int64_t>(bits));
    }
  }
}

void decode_raw(const Leaf& leaf, std::string_view stored, char* value) {
  const std::size_t size = leaf.feature.value_count() * c10::elementSize(leaf.stored_type);
  // A boolean's byte may hold anything.
  const bool is_ready = leaf.stored_type == leaf.type && leaf.type != at::kBool;
  std::string inflated;
  if (leaf.storage == Storage::kZlib) {
    if (!is_ready) inflated.resize(size);
    if (!inflate_exactly(stored, {is_ready ? value : inflated.data(), size})) {
      fail("'{}' does not unpack to the {} bytes of its shape", leaf.key, size);
    }
    stored = inflated;
  } else if (stored.size() != size) {
    fail("'{}' has {} bytes in a step, and its shape needs {}", leaf.key, stored.size(), size);
  }
  if (is_ready) {
    std::ranges::copy(stored, value);
  } else {
    widen(leaf, stored, value);
  }
}

}  // namespace

std::int64_t Leaf::value_bytes() const {
  return feature.value_count() * static_cast<std::int64_t>(c10::elementSize(type));
}

void Leaf::decode_numbers(std::string_view stored, char* value) const {
  if (storage == Storage::kRaw || storage == Storage::kZlib) {
    decode_raw(*this, stored, value);
    return;
  }
  const std::int64_t count = feature.value_count();
  if (storage == Storage::kFloats && std::ssize(stored) != count * 4) {
    fail("'{}' has {} bytes in a step, and its shape needs {}", key, stored.size(), count * 4);
  }
  if (storage == Storage::kFloats && type == at::kFloat) {
    std::ranges::copy(stored, value);
    return;
  }
  for (std::int64_t i = 0; i < count; ++i, value += c10::elementSize(type)) {
    if (storage == Storage::kIntegers) {
      c10::cast_and_store(type, value, static_cast<std::int64_t>(take_varint(stored)));
      continue;
    }
    float number = 0;
    std::memcpy(&number, stored.data() + (i * 4), 4);
    c10::cast_and_store(type, value, number);
  }
}

const Leaf* Schema::find(std::string_view name) const {
  const auto found =
      std::ranges::find_if(leaves, [&](const Leaf& leaf) { return leaf.feature.name == name; });
  return found == leaves.end() ? nullptr : &*found;
}

Schema read_schema(const fs::path& folder) {
  return SchemaReader((folder / "features.json").string()).read();
}

}  // namespace sinew::rlds
