#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/json.h"
#include "policies/policy.h"

namespace sinew::mlp {

/// What the networks' inputs and outputs stand for.
struct Interface {
  /// They lie side by side, in this order.
  Features inputs;
  std::int64_t action_size = 0;
  /// The actions that the outputs -1 and 1 stand for.
  std::array<double, 2> action_range{-1, 1};
  RenameMap rename_map;

  [[nodiscard]] std::int64_t input_size() const;
  [[nodiscard]] PolicySpec spec() const;
  /// Fails on a size or a range that no policy can have. `source` names its origin.
  void check(std::string_view source) const;

  [[nodiscard]] Json to_json() const;
  static Interface from_json(const Json& object, std::string_view source);
  /// The policy_interface.json of a policy's folder.
  static Interface read(const fs::path& folder);
  void write(const fs::path& folder) const;
};

}  // namespace sinew::mlp
