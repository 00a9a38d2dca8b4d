#include "formats/saved_array.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "formats/pickle.h"
#include "formats/zip.h"

namespace sinew {
namespace {

constexpr std::int64_t kMaxSavedBytes = 256'000'000;

struct SavedType {
  std::string_view numpy;
  std::string_view storage;
  at::ScalarType type;
};

constexpr std::array<SavedType, 4> kSavedTypes{{{"f8", "torch.DoubleStorage", at::kDouble},
                                                {"f4", "torch.FloatStorage", at::kFloat},
                                                {"i8", "torch.LongStorage", at::kLong},
                                                {"i4", "torch.IntStorage", at::kInt}}};

/// Recognises the calls by which NumPy and PyTorch rebuild an array, and takes their arguments.
class SavedArrays {
 public:
  using Kind = Pickled::Kind;

  explicit SavedArrays(const fs::path& path) : path_(path), archive_(path) {}

  at::Tensor read() {
    const auto listed = std::ranges::find_if(
        archive_.names(), [](const std::string& name) { return name.ends_with("/data.pkl"); });
    if (listed == archive_.names().end()) refuse("it has no data.pkl");
    folder_ = listed->substr(0, listed->rfind('/'));
    const Pickle pickle(archive_.read(*listed, kMaxSavedBytes), path_);
    const Pickled& root = pickle.root();
    if (root.kind != Kind::kList && root.kind != Kind::kTuple) return array(root);

    std::vector<at::Tensor> rows;
    for (const Pickled* row : root.items) {
      rows.push_back(array(*row));
      if (rows.back().sizes() != rows.front().sizes()) refuse("its arrays differ in shape");
    }
    if (rows.empty()) refuse("its list is empty");
    return at::stack(rows);
  }

 private:
  at::Tensor array(const Pickled& value) {
    if (value.kind != Kind::kCall) refuse("it holds something else");
    if (value.text == "torch._utils._rebuild_tensor_v2") return torch_tensor(value);
    if (value.text == "numpy.core.multiarray._reconstruct" ||
        value.text == "numpy._core.multiarray._reconstruct") {
      return numpy_array(state_of(value));
    }
    refuse(
        fmt::format("it asks for {:?} to be run, and Sinew runs no code from files", value.text));
  }

  /// From (version, shape, dtype, is column-major, bytes).
  at::Tensor numpy_array(const Pickled& state) {
    const Pickled& dtype = item(state, 2, Kind::kCall);
    if (item(state_of(dtype), 1, Kind::kText).text != "<") refuse("it is not little-endian");
    const at::ScalarType type = find_type(&SavedType::numpy, item(dtype, 0, Kind::kText).text);
    std::vector<std::int64_t> shape = counts(item(state, 1, Kind::kTuple));
    const std::int64_t size = charge(shape, type);
    const at::Tensor flat = from_bytes(bytes_of(item(state, 4), size), type);
    if (std::cmp_not_equal(flat.nbytes(), size)) refuse("its data does not fit its shape");
    if (item(state, 3, Kind::kInteger).integer == 0) return flat.view(shape);
    std::ranges::reverse(shape);
    std::vector<std::int64_t> axes(shape.size());
    std::ranges::generate(axes, [axis = std::ssize(axes)]() mutable { return --axis; });
    return flat.view(shape).permute(axes).contiguous();
  }

  /// From (("storage", type, key, device, length), offset, shape, strides, ...).
  at::Tensor torch_tensor(const Pickled& call) {
    const Pickled& storage = item(item(call, 0, Kind::kReference), 0, Kind::kTuple);
    const at::ScalarType type = find_type(&SavedType::storage, item(storage, 1, Kind::kName).text);
    const std::string& key = item(storage, 2, Kind::kText).text;
    at::Tensor& flat = storages_[key];
    if (!flat.defined()) {
      flat = from_bytes(archive_.read(folder_ + "/data/" + key, kMaxSavedBytes - stored_), type);
      stored_ += static_cast<std::int64_t>(flat.nbytes());
    }
    const std::int64_t offset = count(item(call, 1));
    const std::vector<std::int64_t> shape = counts(item(call, 2, Kind::kTuple));
    const std::vector<std::int64_t> strides = counts(item(call, 3, Kind::kTuple));
    if (charge(shape, type) == 0) return at::empty(shape, type);
    if (strides.size() != shape.size()) refuse("its strides do not fit its shape");
    std::int64_t last = offset;
    for (std::size_t i = 0; i < shape.size(); ++i) last += (shape[i] - 1) * strides[i];
    if (last >= flat.numel()) refuse("its data does not fit its shape");
    return flat.as_strided(shape, strides, offset).clone(at::MemoryFormat::Contiguous);
  }

  /// Protocol 2 has no bytes: it writes each as the code point of a text that is to be encoded.
  std::string bytes_of(const Pickled& value, std::size_t expected) const {
    if (value.kind == Kind::kBytes) return value.text;
    if (expected == 0) return {};
    if (value.text != "_codecs.encode") refuse("its data is not bytes");
    const std::string& utf8 = item(value, 0, Kind::kText).text;
    std::string bytes;
    for (std::size_t i = 0; i < utf8.size(); ++i) {
      const auto lead = static_cast<unsigned char>(utf8[i]);
      if (lead >= 0x80 && (lead & 0xFEU) != 0xC2) refuse("its data is not bytes");
      bytes += lead < 0x80 ? utf8[i] : static_cast<char>((lead << 6U) | (utf8[++i] & 0x3F));
    }
    return bytes;
  }

  at::Tensor from_bytes(std::string_view bytes, at::ScalarType type) const {
    const std::size_t width = c10::elementSize(type);
    if (bytes.size() % width != 0) refuse("its data does not fit its shape");
    at::Tensor flat = at::empty({static_cast<std::int64_t>(bytes.size() / width)}, type);
    if (!bytes.empty()) std::memcpy(flat.data_ptr(), bytes.data(), bytes.size());
    return flat;
  }

  /// The size of such an array in bytes, which counts towards the limit. A list may name one array
  /// many times, so the file's size is no bound.
  std::int64_t charge(const std::vector<std::int64_t>& shape, at::ScalarType type) {
    auto size = static_cast<std::int64_t>(c10::elementSize(type));
    for (const std::int64_t length : shape) {
      size *= std::max<std::int64_t>(length, 1);
      if (size > kMaxSavedBytes - made_) refuse("it holds more than 256 MB");
    }
    made_ += size;
    return std::ranges::count(shape, 0) > 0 ? 0 : size;
  }

  at::ScalarType find_type(std::string_view SavedType::* column, std::string_view name) const {
    const auto* found = std::ranges::find(kSavedTypes, name, column);
    if (found != kSavedTypes.end()) return found->type;
    refuse(fmt::format("its type {:.40?} is not a float or an integer of 32 or 64 bits", name));
  }

  std::int64_t count(const Pickled& value) const {
    if (value.kind != Kind::kInteger || value.integer < 0) refuse("it is malformed");
    if (value.integer > kMaxSavedBytes) refuse("it holds more than 256 MB");
    return value.integer;
  }

  std::vector<std::int64_t> counts(const Pickled& tuple) const {
    if (tuple.items.size() > 8) refuse("it has more than 8 dimensions");
    std::vector<std::int64_t> values;
    values.reserve(tuple.items.size());
    for (const Pickled* value : tuple.items) values.push_back(count(*value));
    return values;
  }

  const Pickled& item(const Pickled& holder, std::size_t position) const {
    if (position >= holder.items.size()) refuse("it is malformed");
    return *holder.items[position];
  }

  const Pickled& item(const Pickled& holder, std::size_t position, Kind kind) const {
    if (item(holder, position).kind != kind) refuse("it is malformed");
    return item(holder, position);
  }

  const Pickled& state_of(const Pickled& call) const {
    if (call.state == nullptr) refuse("it is malformed");
    return *call.state;
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(
        "{} is not an array of numbers that Sinew can read: {}. Save one NumPy array or tensor "
        "with torch.save.",
        path_, cause);
  }

  fs::path path_;
  ZipFile archive_;
  std::string folder_;
  std::map<std::string, at::Tensor> storages_;
  std::int64_t stored_ = 0;
  std::int64_t made_ = 0;
};

}  // namespace

at::Tensor read_saved_array(const fs::path& path) { return SavedArrays(path).read(); }

}  // namespace sinew
