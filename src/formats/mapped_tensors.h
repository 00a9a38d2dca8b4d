#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "batch/batch.h"

namespace sinew {

/// The tensors of a memory-mapped file. Each format's constructor lists them, and reads none.
class MappedTensors {
 public:
  struct Entry {
    at::ScalarType dtype;
    std::vector<std::int64_t> shape;
    /// From its first value to its last.
    std::string_view bytes;
    /// Empty if the values lie in order.
    std::vector<std::int64_t> strides;
  };

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }

  /// A copy of one tensor. The file's pages are let go, so only the copy stays in memory.
  [[nodiscard]] at::Tensor read(const std::string& name) const;
  /// As `read`, converting into a tensor of the same shape that the caller owns.
  void read_into(const std::string& name, const at::Tensor& destination) const;
  /// As `read_into`, for as many consecutive values from `begin` on as `destination` has. Fails
  /// unless the whole tensor has `shape`.
  void read_part(const std::string& name, at::IntArrayRef shape, std::int64_t begin,
                 const at::Tensor& destination) const;
  [[nodiscard]] NamedTensors read_all() const;

 protected:
  explicit MappedTensors(const fs::path& path) : path_(path), file_(path) {}

  [[nodiscard]] std::string_view file_bytes() const { return file_.bytes(); }
  /// False if the name is taken.
  bool add(const std::string& name, Entry entry) {
    return entries_.emplace(name, std::move(entry)).second;
  }

 private:
  [[nodiscard]] const Entry& entry(const std::string& name) const;
  /// Converts values that lie in order into `flat`, which has room for just those.
  void copy(std::string_view values, at::ScalarType type, const at::Tensor& flat) const;

  fs::path path_;
  MappedFile file_;
  std::map<std::string, Entry> entries_;
};

}  // namespace sinew
