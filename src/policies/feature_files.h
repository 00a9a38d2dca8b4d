#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "base/files.h"
#include "policies/digest.h"

namespace sinew {

/// The feature cache on disk: a folder with one checksummed file per key, which runs may share.
///
/// To stay within the budget it removes what earlier runs left, longest unused first, and then
/// stops adding: a shuffled epoch reads everything once, so no entry is worth more than another.
/// Trouble with the disk costs time but never a run: it is logged once, and the entry is computed.
class FeatureFiles {
 public:
  /// The budget is lowered to half of what the disk has free, counting the folder's own files.
  FeatureFiles(fs::path folder, std::int64_t budget);

  /// Undefined if there is no sound file for the key.
  at::Tensor read(const Digest& key);
  /// `values` is contiguous and on the CPU.
  void write(const Digest& key, const at::Tensor& values);

  [[nodiscard]] std::int64_t budget() const { return budget_; }

 private:
  struct Leftover {
    fs::file_time_type used;
    fs::path path;
    std::int64_t bytes;
  };

  [[nodiscard]] fs::path path_of(const Digest& key) const;
  /// The entries that the folder holds now.
  [[nodiscard]] std::vector<Leftover> list() const;
  void recount(const std::vector<Leftover>& entries);
  bool make_room(std::int64_t bytes);

  fs::path folder_;
  std::int64_t budget_;
  std::int64_t used_ = 0;
  std::int64_t written_since_count_ = 0;
  /// The files that were there at the start, longest unused last.
  std::vector<Leftover> leftovers_;
  bool has_warned_of_damage_ = false;
};

}  // namespace sinew
