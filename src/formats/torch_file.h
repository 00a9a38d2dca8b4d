#pragma once

#include <string_view>

#include "formats/mapped_tensors.h"

namespace sinew {

/// The tensors in a dict that `torch.save` wrote, under their keys. Those of nested dicts are
/// joined with dots, and other plain values are passed over. The file's pickle is read as data:
/// nothing that it names is run, and a file that asks for more than tensors to be rebuilt is
/// refused.
class TorchFile : public MappedTensors {
 public:
  /// With a `section`, a file that has this key at its top gives only what lies under it.
  explicit TorchFile(const fs::path& path, std::string_view section = {});
};

/// Replaces `path` in one step with the tensors of `source` whose names begin with `prefix`,
/// without it, as a `state_dict` for `torch.load(weights_only=True)`. It holds one tensor at a
/// time.
void write_torch_file(const fs::path& path, const MappedTensors& source, std::string_view prefix);

}  // namespace sinew
