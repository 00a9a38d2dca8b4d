#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "batch/batch.h"
#include "envs/env.h"
#include "policies/policy.h"

namespace sinew {

/// In `Dialect::keys`, the name of the instruction.
inline constexpr const char* kInstructionName = "task";

/// How a server wants its requests.
struct Dialect {
  /// "sinew": LeRobot's names, the simulator's own pictures, `seed` and `reset`. "libero" and
  /// "aloha": what openpi's example client of that name sends, and nothing else.
  std::string name;
  /// A request's key for each observation and for the instruction. An empty one is not sent.
  RenameMap keys;
  /// The side of the square that pictures are padded to, or 0 to leave them as they are.
  int image_size = 0;

  /// With the keys in `chosen` in place of the usual ones.
  static Dialect of(std::string_view name, const EnvSpec& env, const RenameMap& chosen);

  [[nodiscard]] bool is_sinews() const { return name == "sinew"; }
  /// How many rows of a chunk openpi's example executes.
  [[nodiscard]] std::int64_t usual_rows() const { return name == "aloha" ? 10 : 5; }
  /// The bytes of a request for a batch of one.
  [[nodiscard]] std::string request(const Batch& row, std::uint64_t seed, bool is_first) const;
};

}  // namespace sinew
