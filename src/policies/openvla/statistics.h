#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "batch/statistics.h"

namespace sinew::openvla {

/// Which statistics are the ends of a range: q01 and q99, or min and max.
enum class RangeKind : std::uint8_t { kQuantiles, kExtremes };

/// Maps a vector's values to -1..1 and back.
class Bounds {
 public:
  /// `described` is an `action` or `proprio` of a statistics file, and `source` names it.
  Bounds(const Json& described, RangeKind kind, std::string_view source);

  [[nodiscard]] std::int64_t size() const { return low_.numel(); }
  /// As OpenVLA does a gripper's openness.
  [[nodiscard]] bool leaves_last_as_is() const;
  /// The dimensions that vary, but whose range is empty, so that one value is all that comes back.
  [[nodiscard]] std::vector<std::int64_t> collapsed_dimensions() const;
  /// float32, clipped. A dimension that was constant becomes 0.
  [[nodiscard]] at::Tensor normalize(const at::Tensor& values) const;
  [[nodiscard]] at::Tensor unnormalize(const at::Tensor& values) const;

 private:
  /// float64.
  at::Tensor low_;
  at::Tensor high_;
  at::Tensor is_scaled_;
  at::Tensor is_constant_;
};

struct DatasetBounds {
  Bounds action;
  std::optional<Bounds> state;
};

/// `norm_stats` of config.json, or dataset_statistics.json: each dataset's statistics by its name.
class NormStats {
 public:
  NormStats() = default;
  NormStats(Json by_dataset, std::string source);

  /// `state` may be null. `action_mask` marks the values that are scaled: all, if it is empty.
  void add(const std::string& key, const FeatureStatistics& action, const FeatureStatistics* state,
           std::vector<bool> action_mask);

  /// The key that `--policy.unnorm_key` means. Fails with a list of the keys.
  [[nodiscard]] std::string choose(const std::string& wanted) const;
  [[nodiscard]] std::vector<std::string> keys() const;
  [[nodiscard]] DatasetBounds bounds(const std::string& key, RangeKind kind, bool with_state) const;
  [[nodiscard]] const Json& json() const { return by_dataset_; }

 private:
  Json by_dataset_ = Json::object();
  std::string source_ = "The dataset's statistics";
};

}  // namespace sinew::openvla
