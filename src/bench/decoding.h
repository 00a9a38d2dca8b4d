#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/json.h"
#include "bench/timing.h"
#include "policies/openvla/policy.h"

namespace sinew {

/// Times the two parts of an action that is decoded token by token.
class DecodingTimer {
 public:
  /// Null for a policy that decodes no tokens. Both arguments must outlive the result.
  static std::shared_ptr<DecodingTimer> of(Policy& policy, const Batch& observations);
  DecodingTimer(openvla::OpenVlaPolicy& policy, const Batch& observations)
      : policy_(&policy), observations_(&observations) {}

  /// From raw observations to the action's tokens, by plain greedy decoding: random weights repeat
  /// themselves, so guesses would be right by accident.
  void run();

  /// The medians `prefill_ms` and `decoding_ms` of the runs after the warm-up, `decoding_passes`
  /// and `prompt_tokens`. Then it decodes again with every guess right, which is the best case of
  /// `--opt.guess_actions`: `best_decoding_ms` and `best_decoding_passes`.
  Json figures(const TimingOptions& timing);

 private:
  openvla::OpenVlaPolicy* policy_;
  const Batch* observations_;
  std::optional<openvla::Decoding> latest_;
  std::vector<double> prefill_ms_;
  std::vector<double> decoding_ms_;
};

}  // namespace sinew
