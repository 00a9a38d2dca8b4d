#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>

#include "base/json.h"
#include "formats/safetensors.h"

namespace sinew {

/// A LoRA adapter as PEFT saves it: adapter_config.json and adapter_model.safetensors. Opening it
/// reads no tensor, and fails on any variant that would not be merged as PEFT does.
class Adapter {
 public:
  /// What the adapter does to one tensor of its base model. The strings are tensors of `file()`.
  struct Change {
    /// A whole new value, as `modules_to_save` stores it.
    std::string replacement;
    /// Adds `scale * up @ down`, or for a bias, which has no `down`, `scale * up`.
    std::string down;
    std::string up;
    double scale = 0;
    /// An embedding's product is stored transposed.
    bool is_transposed = false;
    /// DoRA's new length of each row.
    std::string magnitude;
  };

  explicit Adapter(const fs::path& folder);

  /// Whether a checkpoint's weights are an adapter's, and not those of its own model.safetensors.
  static bool is_used_in(const fs::path& folder);

  [[nodiscard]] const SafetensorsFile& file() const { return file_; }
  [[nodiscard]] const fs::path& config_path() const { return config_path_; }
  /// A folder or a Hub name, and its revision.
  [[nodiscard]] std::string base() const;
  [[nodiscard]] std::string base_revision() const;
  /// By the name of the base model's tensor.
  [[nodiscard]] const std::map<std::string, Change>& changes() const { return changes_; }

  /// Fails unless the change to the tensor `name` fits a tensor of that shape.
  void check(const std::string& name, const std::vector<std::int64_t>& shape) const;
  /// Adds the low-rank part of a change to `value`, which is contiguous float32 on the CPU.
  void merge(const Change& change, const at::Tensor& value) const;

 private:
  void add_tensor(const std::string& key);
  void choose_scales();

  fs::path config_path_;
  Json config_;
  SafetensorsFile file_;
  std::map<std::string, Change> changes_;
};

}  // namespace sinew
