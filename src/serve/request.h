#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/message.h"
#include "policies/policy.h"

namespace sinew {

inline constexpr std::int64_t kMaxPictureSide = 4096;
inline constexpr std::int64_t kMaxInstructionBytes = 4096;

/// One input of the policy, as a request gives it.
struct GivenInput {
  /// In the request, and in a batch.
  std::string key;
  std::string name;
  /// A picture is [height, width, 3], as uint8 or float32 in 0..1. Others are finite float32.
  at::Tensor values;
  /// Whether an axis of the policy's `history_steps` comes first.
  bool has_steps = false;
};

/// What a message asks of a policy.
struct Request {
  std::vector<GivenInput> inputs;
  std::optional<std::string> instruction;
  /// Empty if it names no statistics.
  std::string unnorm_key;
  bool reset = false;
  std::optional<std::uint64_t> seed;
  /// Undefined, or finite float32.
  at::Tensor noise;
  /// Whether either of the next two was given.
  bool continues_chunk = false;
  std::int64_t inference_delay = 0;
  std::int64_t executed_steps = 0;
  /// The keys that mean nothing to this policy.
  std::vector<std::string> ignored;
};

/// Fails, naming the field, unless `message` has all that the policy needs, in a form that it
/// reads.
Request read_request(const PolicySpec& spec, const Message& message);

}  // namespace sinew
