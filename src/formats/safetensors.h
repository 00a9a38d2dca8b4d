#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "batch/batch.h"
#include "formats/mapped_tensors.h"

namespace sinew {

using TensorMetadata = std::map<std::string, std::string>;

/// A memory-mapped safetensors file. Opening it checks the whole header and reads no tensor.
class SafetensorsFile : public MappedTensors {
 public:
  explicit SafetensorsFile(const fs::path& path);

  [[nodiscard]] const TensorMetadata& metadata() const { return metadata_; }

 private:
  TensorMetadata metadata_;
};

/// Where everything goes in a safetensors file, which follows from names, types and shapes alone.
struct SafetensorsLayout {
  struct Entry {
    std::string name;
    at::ScalarType dtype;
    std::vector<std::int64_t> shape;
    /// From the start of the file.
    std::int64_t offset = 0;
  };

  /// `path` is for messages.
  SafetensorsLayout(const fs::path& path, std::vector<Entry> tensors,
                    const TensorMetadata& metadata);

  /// All that comes before the first tensor.
  std::string header;
  /// In the order of the file.
  std::vector<Entry> entries;
  std::int64_t bytes = 0;
};

/// Replaces `path` in one step. The same tensors always give the same bytes.
void write_safetensors(const fs::path& path, const NamedTensors& tensors,
                       const TensorMetadata& metadata = {});

/// The files of `predict`, `replay` and `dataset export`: safetensors with the instructions as a
/// JSON list under the metadata key `task`. Reading leaves `task` empty if that key is absent.
Batch read_batch(const fs::path& path);
void write_batch(const fs::path& path, const Batch& batch);

}  // namespace sinew
