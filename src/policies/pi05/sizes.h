#pragma once

#include <map>
#include <string>

#include "base/options.h"
#include "formats/safetensors.h"
#include "policies/pi05/model.h"

namespace sinew::pi05 {

/// A checkpoint's weights under LeRobot 0.6's names, whichever way the file spells them.
class StoredWeights {
 public:
  explicit StoredWeights(const fs::path& path);

  [[nodiscard]] const fs::path& path() const { return file_.path(); }
  [[nodiscard]] const NamedShapes& shapes() const { return shapes_; }
  void read_into(const std::string& name, const at::Tensor& destination) const;

  /// Widths, depths and the vocabulary. Each is what most of the tensors that show it agree on, so
  /// that a misshapen tensor is blamed and not the others. Head counts are the published ones.
  [[nodiscard]] Sizes sizes() const;

 private:
  SafetensorsFile file_;
  NamedShapes shapes_;
  std::map<std::string, std::string> stored_names_;
};

/// `--policy.sizes.*`, for a model that starts without a checkpoint.
struct SizeOptions {
  Sizes& sizes;
  void describe(Options& options);
};

/// Fails unless a model can have these sizes. `source` is where they came from.
void check_sizes(const Sizes& sizes, std::string_view source);

}  // namespace sinew::pi05
