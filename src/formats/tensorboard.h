#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/files.h"

namespace sinew {

/// New event files in a folder that TensorBoard shows as one run. Each ends after a few megabytes,
/// so that whatever copies the folder elsewhere does not send old events again and again.
class EventWriter {
 public:
  /// Whatever Sinew's earlier files there hold from `first_step` on is removed, and a TensorBoard
  /// that has already read it is told to forget it.
  EventWriter(const fs::path& folder, std::int64_t first_step);

  /// After a failed write the file is as it was before.
  void add_scalars(std::int64_t step, const std::map<std::string, double>& values);
  /// `picture` is uint8 [height, width, 3].
  void add_picture(std::int64_t step, std::string_view tag, const at::Tensor& picture);

 private:
  void append(std::string records);

  fs::path folder_;
  /// It names the newest file.
  std::int64_t time_ = 0;
  std::uintmax_t bytes_ = 0;
};

}  // namespace sinew
