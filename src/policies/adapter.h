#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <string_view>

#include "base/json.h"
#include "formats/safetensors.h"

namespace sinew {

/// The whole policy that an adapter belongs to.
struct AdapterBase {
  /// An absolute path or a name on the Hub, and there the commit.
  std::string name;
  std::string revision;
  /// See `StoredWeights::fingerprint`.
  std::string fingerprint;
};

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
    /// What the stored `up` is multiplied by when it is read.
    double up_factor = 1;
    /// An embedding's product is stored transposed.
    bool is_transposed = false;
    /// DoRA's new length of each row.
    std::string magnitude;
  };

  static constexpr const char* kConfigFile = "adapter_config.json";
  static constexpr const char* kWeightFile = "adapter_model.safetensors";
  /// Ours, with the fingerprint of the base.
  static constexpr const char* kBaseFile = "sinew_adapter.json";
  static constexpr int kBaseFileVersion = 1;
  /// The release of PEFT whose arithmetic the adapters that are trained here follow.
  static constexpr const char* kPeftVersion = "0.22.0";
  /// What stands before a module's name in the weight file.
  static constexpr std::string_view kKeyPrefix = "base_model.model.";

  explicit Adapter(const fs::path& folder);

  /// Whether a checkpoint's weights are an adapter's, and not those of its own model.safetensors.
  static bool is_used_in(const fs::path& folder);

  [[nodiscard]] const SafetensorsFile& file() const { return file_; }
  [[nodiscard]] const fs::path& config_path() const { return config_path_; }
  [[nodiscard]] const Json& config() const { return config_; }
  /// A folder or a Hub name, and its revision.
  [[nodiscard]] std::string base() const;
  [[nodiscard]] std::string base_revision() const;
  /// Empty for an adapter that PEFT saved.
  [[nodiscard]] std::string base_fingerprint() const;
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
