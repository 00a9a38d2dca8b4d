#include "policies/feature_files.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "device/rehearsal.h"

namespace sinew {
namespace {

constexpr const char* kEntryExtension = ".sinew-features";
constexpr std::int64_t kEntryVersion = 1;

/// A file is this, then the values, then the digest of its key and those two.
struct EntryHeader {
  std::int64_t version = kEntryVersion;
  std::int64_t type = 0;
  std::int64_t axes = 0;
  std::array<std::int64_t, 8> shape{};
};

std::string encode_entry(const Digest& key, const at::Tensor& values) {
  EntryHeader header{.type = static_cast<std::int64_t>(values.scalar_type()), .axes = values.dim()};
  TORCH_INTERNAL_ASSERT(header.axes <= std::ssize(header.shape));
  std::ranges::copy(values.sizes(), header.shape.begin());
  std::string bytes(sizeof(header) + values.nbytes(), '\0');
  std::memcpy(bytes.data(), &header, sizeof(header));
  std::memcpy(&bytes[sizeof(header)], values.const_data_ptr(), values.nbytes());
  bytes += Digest(key).add(bytes).bytes();
  return bytes;
}

/// Undefined if the bytes are not what `encode_entry` made for this key.
at::Tensor decode_entry(const Digest& key, std::string_view bytes) {
  EntryHeader header;
  if (bytes.size() < sizeof(header) + key.bytes().size()) return {};
  const std::string_view body = bytes.substr(0, bytes.size() - key.bytes().size());
  std::memcpy(&header, body.data(), sizeof(header));
  if (header.version != kEntryVersion || !bytes.ends_with(Digest(key).add(body).bytes())) return {};
  at::Tensor values = at::empty(at::IntArrayRef(header.shape).slice(0, header.axes),
                                static_cast<at::ScalarType>(header.type));
  if (sizeof(header) + values.nbytes() != body.size()) return {};
  std::memcpy(values.data_ptr(), &body[sizeof(header)], values.nbytes());
  return values;
}

}  // namespace

FeatureFiles::FeatureFiles(fs::path folder, std::int64_t budget)
    : folder_(std::move(folder)), budget_(budget) {
  if (budget_ == 0 || is_rehearsing()) return;
  std::error_code error;
  fs::create_directories(folder_, error);
  const fs::space_info space = error ? fs::space_info() : fs::space(folder_, error);
  if (error) {
    log::warn(
        "Features are cached in memory only, since {} cannot be used: {}. Name another "
        "folder with --feature_cache.dir.",
        folder_, error.message());
    budget_ = 0;
    return;
  }
  leftovers_ = list();
  recount(leftovers_);
  std::ranges::sort(leftovers_, std::greater(), &Leftover::used);
  budget_ = std::min(budget_, (static_cast<std::int64_t>(space.available) + used_) / 2);
}

std::vector<FeatureFiles::Leftover> FeatureFiles::list() const {
  std::vector<Leftover> entries;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(folder_, error)) {
    if (file.path().extension() != kEntryExtension) continue;
    const auto bytes = static_cast<std::int64_t>(file.file_size(error));
    if (error) continue;
    entries.push_back({.used = file.last_write_time(error), .path = file, .bytes = bytes});
  }
  return entries;
}

void FeatureFiles::recount(const std::vector<Leftover>& entries) {
  used_ = written_since_count_ = 0;
  for (const Leftover& entry : entries) used_ += entry.bytes;
}

fs::path FeatureFiles::path_of(const Digest& key) const {
  return folder_ / (key.hex() + kEntryExtension);
}

at::Tensor FeatureFiles::read(const Digest& key) {
  const fs::path path = path_of(key);
  std::error_code error;
  if (budget_ == 0 || !fs::exists(path, error)) return {};
  at::Tensor values;
  try {
    values = decode_entry(key, read_file(path));
  } catch (const Error&) {
    return {};  // Another run has just removed it.
  }
  if (values.defined()) {
    fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  } else if (!std::exchange(has_warned_of_damage_, true)) {
    log::warn("{} is damaged. It and any like it are computed again.", path);
  }
  return values;
}

bool FeatureFiles::make_room(std::int64_t bytes) {
  // Other runs write here too. Each can thus pass the budget by a fiftieth at most.
  constexpr std::int64_t kCounts = 50;
  if (written_since_count_ > budget_ / kCounts) recount(list());
  for (; used_ + bytes > budget_ && !leftovers_.empty(); leftovers_.pop_back()) {
    const Leftover& oldest = leftovers_.back();
    std::error_code error;
    const bool has_been_used = fs::last_write_time(oldest.path, error) > oldest.used;
    if (has_been_used) continue;
    fs::remove(oldest.path, error);
    if (!error) used_ -= oldest.bytes;
  }
  return used_ + bytes <= budget_;
}

void FeatureFiles::write(const Digest& key, const at::Tensor& values) {
  if (is_rehearsing()) return;
  const auto bytes =
      static_cast<std::int64_t>(sizeof(EntryHeader) + values.nbytes() + key.bytes().size());
  if (bytes > budget_ || !make_room(bytes)) return;
  try {
    write_file(path_of(key), encode_entry(key, values), Durability::kProcess);
    used_ += bytes;
    written_since_count_ += bytes;
  } catch (const Error& error) {
    log::warn("No more features are cached on disk. {}", error.what());
    leftovers_.clear();
    used_ = budget_;
    written_since_count_ = 0;
  }
}

}  // namespace sinew
