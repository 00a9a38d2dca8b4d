#include "formats/torch_file.h"

#include <caffe2/serialize/inline_container.h>

#include <algorithm>
#include <array>
#include <exception>
#include <functional>

#include "base/error.h"
#include "formats/pickle.h"
#include "formats/stored_zip.h"

namespace sinew {
namespace {

struct StorageType {
  std::string_view name;
  at::ScalarType type;
};

constexpr std::array<StorageType, 10> kStorageTypes{{{"FloatStorage", at::kFloat},
                                                     {"BFloat16Storage", at::kBFloat16},
                                                     {"HalfStorage", at::kHalf},
                                                     {"DoubleStorage", at::kDouble},
                                                     {"LongStorage", at::kLong},
                                                     {"IntStorage", at::kInt},
                                                     {"ShortStorage", at::kShort},
                                                     {"CharStorage", at::kChar},
                                                     {"ByteStorage", at::kByte},
                                                     {"BoolStorage", at::kBool}}};

/// Recognises the calls by which PyTorch rebuilds a tensor, and takes their arguments.
class StateDictReader {
 public:
  using Kind = Pickled::Kind;
  using Add = std::function<bool(const std::string&, MappedTensors::Entry)>;

  StateDictReader(std::string_view archive, const fs::path& path, Add add)
      : path_(&path), add_(std::move(add)) {
    if (archive.starts_with("\x80")) {
      fail(
          "{} is a bare pickle, as PyTorch wrote before 1.6. If you trust it, load it and save it "
          "anew with torch.save.",
          path);
    }
    if (!archive.starts_with("PK")) refuse("it is no ZIP archive");
    files_ = list_stored_zip(archive, path);
  }

  void read(std::string_view section) {
    constexpr std::string_view kPickleName = "data.pkl";
    constexpr std::size_t kMostPickleBytes = 100'000'000;
    const auto listed = std::ranges::find_if(files_, [&](const auto& file) {
      return file.first.substr(file.first.find('/') + 1) == kPickleName;
    });
    if (listed == files_.end()) refuse("it has no data.pkl");
    if (listed->second.size() > kMostPickleBytes) refuse("its data.pkl is larger than 100 MB");
    folder_ = listed->first.substr(0, listed->first.size() - kPickleName.size());
    const auto order = files_.find(folder_ + "byteorder");
    if (order != files_.end() && order->second != "little") refuse("it is not little-endian");

    const Pickle pickle(listed->second, *path_);
    const Pickled* root = &pickle.root();
    if (root->kind == Kind::kCall) static_cast<void>(tensor(*root, "its value"));
    if (root->kind != Kind::kDict) refuse("it holds no dict");
    const std::vector<const Pickled*>& top = root->items;
    for (std::size_t i = 0; i < top.size() && !section.empty(); i += 2) {
      if (top[i]->text == section && top[i + 1]->kind == Kind::kDict) root = top[i + 1];
    }
    walk(*root, "", 0);
  }

 private:
  // A dict may hold itself, or another many times over, so the file's size bounds nothing.
  static constexpr int kDeepest = 16;
  static constexpr std::int64_t kMostValues = 200'000;
  static constexpr std::size_t kLongestName = 512;

  // NOLINTNEXTLINE(misc-no-recursion): at most kDeepest levels.
  void walk(const Pickled& holder, const std::string& prefix, int depth) {
    if (depth == kDeepest) refuse(fmt::format("it is nested more than {} deep", kDeepest));
    const std::size_t step = holder.kind == Kind::kDict ? 2 : 1;
    for (std::size_t i = 0; i < holder.items.size(); i += step) {
      if (++values_ > kMostValues) refuse(fmt::format("it has more than {} values", kMostValues));
      const std::string name = prefix + (step == 2 ? key_of(*holder.items[i]) : std::to_string(i));
      if (name.size() > kLongestName) refuse("it has an overlong key");
      const Pickled& value = *holder.items[i + step - 1];
      if (value.kind == Kind::kDict || value.kind == Kind::kList || value.kind == Kind::kTuple) {
        walk(value, name + ".", depth + 1);
      } else if (value.kind == Kind::kCall && !add_(name, tensor(value, name))) {
        refuse(fmt::format("it holds {} twice", name));
      }
    }
  }

  static std::string key_of(const Pickled& key) {
    return key.kind == Kind::kInteger ? std::to_string(key.integer)
                                      : key.text.substr(0, kLongestName + 1);
  }

  /// From (("storage", type, key, device, length), offset, shape, strides, ...).
  [[nodiscard]] MappedTensors::Entry tensor(const Pickled& value, std::string_view name) const {
    const bool is_parameter = value.text == "torch._utils._rebuild_parameter";
    const Pickled& call = is_parameter ? item(value, 0, Kind::kCall) : value;
    if (call.text != "torch._utils._rebuild_tensor_v2") {
      refuse(fmt::format("it asks for {:?} to be run for {}, and Sinew runs no code from files",
                         call.text, name));
    }
    // Views that are conjugated or negated say so in a seventh argument.
    if (call.items.size() > 6) refuse(fmt::format("{} is not a plain tensor", name));
    const Pickled& storage = item(item(call, 0, Kind::kReference), 0, Kind::kTuple);
    const auto data = files_.find(folder_ + "data/" + key_of(item(storage, 2, Kind::kText)));
    if (data == files_.end()) refuse(fmt::format("it lacks the values of {}", name));
    MappedTensors::Entry entry{.dtype = type_of(item(storage, 1, Kind::kName), name),
                               .shape = counts(item(call, 2, Kind::kTuple)),
                               .strides = counts(item(call, 3, Kind::kTuple))};
    if (!place(entry, data->second, item(call, 1, Kind::kInteger).integer)) {
      refuse(fmt::format("the shape {} of {} does not match its {} bytes", entry.shape, name,
                         data->second.size()));
    }
    return entry;
  }

  /// Whether the tensor lies within its storage, and has no more values than it spans.
  static bool place(MappedTensors::Entry& entry, std::string_view storage, std::int64_t offset) {
    if (entry.strides.size() != entry.shape.size() || offset < 0) return false;
    const bool is_empty = std::ranges::count(entry.shape, 0) > 0;
    std::int64_t count = 1;
    std::int64_t spanned = 1;
    bool is_in_order = true;
    for (std::size_t axis = entry.shape.size(); axis-- > 0;) {
      const std::int64_t length = std::max<std::int64_t>(entry.shape[axis], 1);
      is_in_order = is_in_order && (length == 1 || entry.strides[axis] == count);
      std::int64_t reach = 0;
      if (__builtin_mul_overflow(count, length, &count) ||
          __builtin_mul_overflow(length - 1, entry.strides[axis], &reach) ||
          __builtin_add_overflow(spanned, reach, &spanned)) {
        return false;
      }
    }
    if (is_in_order || is_empty) entry.strides.clear();
    if (is_empty) return true;
    const auto width = static_cast<std::int64_t>(at::elementSize(entry.dtype));
    if (count > spanned || spanned > (std::ssize(storage) / width) - offset) return false;
    entry.bytes = storage.substr(offset * width, spanned * width);
    return true;
  }

  [[nodiscard]] at::ScalarType type_of(const Pickled& storage, std::string_view name) const {
    for (const auto& [known, type] : kStorageTypes) {
      if (storage.text == fmt::format("torch.{}", known)) return type;
    }
    refuse(fmt::format("{} has the unsupported type {:?}", name, storage.text));
  }

  [[nodiscard]] std::vector<std::int64_t> counts(const Pickled& tuple) const {
    constexpr std::size_t kMostAxes = 16;
    if (tuple.items.size() > kMostAxes) refuse("a tensor has more than 16 dimensions");
    std::vector<std::int64_t> values(tuple.items.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = item(tuple, i, Kind::kInteger).integer;
      if (values[i] < 0) refuse("a tensor is malformed");
    }
    return values;
  }

  [[nodiscard]] const Pickled& item(const Pickled& holder, std::size_t position, Kind kind) const {
    if (position >= holder.items.size() || holder.items[position]->kind != kind) {
      refuse("a tensor is malformed");
    }
    return *holder.items[position];
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(
        "{} is not a file of tensors that Sinew can read: {}. Copy it again, or save a plain "
        "state_dict with torch.save.",
        *path_, cause);
  }

  const fs::path* path_;
  Add add_;
  std::map<std::string_view, std::string_view> files_;
  std::string folder_;
  std::int64_t values_ = 0;
};

/// Writes the pickle of a dict of tensors, in protocol 2. See `Unpickler` for the instructions.
class StateDictPickler {
 public:
  /// `key` names the file of its values.
  void add(std::string_view name, const at::Tensor& tensor, std::string_view key) {
    const auto* storage =
        std::ranges::find(kStorageTypes, tensor.scalar_type(), &StorageType::type);
    if (storage == kStorageTypes.end()) fail("torch.save has no storage for the type of {}.", name);
    text(name);
    bytes_ += "ctorch._utils\n_rebuild_tensor_v2\n((";
    text("storage");
    bytes_ += fmt::format("ctorch\n{}\n", storage->name);
    text(key);
    text("cpu");
    integer(tensor.numel());
    bytes_ += "tQ";
    integer(0);
    for (const at::IntArrayRef values : {tensor.sizes(), tensor.strides()}) {
      bytes_ += '(';
      for (const std::int64_t value : values) integer(value);
      bytes_ += 't';
    }
    // It needs no gradient and has no hooks.
    bytes_ += "\x89";
    bytes_ += "ccollections\nOrderedDict\n)RtRs";
  }

  [[nodiscard]] std::string finish() const { return "\x80\x02}" + bytes_ + "."; }

 private:
  void little_endian(std::uint64_t value, int size) {
    for (int i = 0; i < size; ++i) bytes_ += static_cast<char>(value >> (8 * i));
  }

  void text(std::string_view value) {
    bytes_ += 'X';
    little_endian(value.size(), 4);
    bytes_ += value;
  }

  void integer(std::int64_t value) {
    bytes_ += "\x8a\x08";
    little_endian(value, 8);
  }

  std::string bytes_;
};

}  // namespace

TorchFile::TorchFile(const fs::path& path, std::string_view section) : MappedTensors(path) {
  StateDictReader(file_bytes(), path, [this](const std::string& name, Entry entry) {
    return add(name, std::move(entry));
  }).read(section);
}

void write_torch_file(const fs::path& path, const MappedTensors& source, std::string_view prefix) {
  AtomicFile file(path);
  // LibTorch's writer calls this from C, and again from its destructor, so nothing is thrown in it.
  std::exception_ptr failure;
  caffe2::serialize::PyTorchStreamWriter archive([&](const void* bytes, std::size_t size) {
    try {
      if (!failure) file.write({static_cast<const char*>(bytes), size});
    } catch (const Error&) {
      failure = std::current_exception();
    }
    return size;
  });
  StateDictPickler pickle;
  int count = 0;
  for (const auto& [name, entry] : source.entries()) {
    if (!name.starts_with(prefix)) continue;
    const at::Tensor values = source.read(name);
    const std::string key = std::to_string(count++);
    pickle.add(name.substr(prefix.size()), values, key);
    archive.writeRecord("data/" + key, values.const_data_ptr(), values.nbytes());
  }
  const std::string description = pickle.finish();
  archive.writeRecord("data.pkl", description.data(), description.size());
  archive.writeEndOfFile();
  if (failure) std::rethrow_exception(failure);
  file.commit();
}

}  // namespace sinew
