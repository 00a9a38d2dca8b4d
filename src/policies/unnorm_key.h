#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

// An OpenVLA checkpoint keeps the statistics of every dataset that it was trained on, by name.
namespace sinew {

/// int64 [B]: the `robot_id` of the name of each sample's statistics, in place of those of
/// `PolicySpec::unnorm_key`. Only a policy that has such a key reads it.
inline constexpr const char* kUnnormKey = "unnorm_key.id";

/// A checkpoint has several sets, and nothing said which to use.
class UndecidedStatistics : public UsageError {
 public:
  UndecidedStatistics(const std::string& message, std::vector<std::string> keys)
      : UsageError(message), keys_(std::move(keys)) {}

  [[nodiscard]] const std::vector<std::string>& keys() const { return keys_; }

 private:
  std::vector<std::string> keys_;
};

}  // namespace sinew
