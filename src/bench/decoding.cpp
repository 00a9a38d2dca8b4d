#include "bench/decoding.h"

#include <algorithm>

#include "base/progress.h"

namespace sinew {
namespace {

double median_after(std::int64_t warmup, const std::vector<double>& times) {
  std::vector<double> timed(times.begin() + warmup, times.end());
  std::ranges::sort(timed);
  return median_of_sorted(timed);
}

}  // namespace

std::shared_ptr<DecodingTimer> DecodingTimer::of(Policy& policy, const Batch& observations) {
  auto* own = dynamic_cast<openvla::OpenVlaPolicy*>(&policy);
  const bool decodes = own != nullptr && policy.spec().reads_previous_action;
  return decodes ? std::make_shared<DecodingTimer>(*own, observations) : nullptr;
}

// Both parts end by reading tokens, so a card has finished when the clock is read.
void DecodingTimer::run() {
  const at::NoGradGuard no_gradients;
  latest_.reset();
  const Stopwatch prefill;
  openvla::Decoding& decoding = latest_.emplace(policy_->prefill(*observations_));
  prefill_ms_.push_back(1e3 * prefill.seconds());
  const Stopwatch passes;
  decoding.finish_without_guesses();
  decoding_ms_.push_back(1e3 * passes.seconds());
}

Json DecodingTimer::figures(const TimingOptions& timing) {
  TORCH_CHECK(latest_.has_value(), "nothing has been timed");
  const at::NoGradGuard no_gradients;
  openvla::Decoding& decoding = *latest_;
  Json result{{"prompt_tokens", decoding.prompt_tokens()},
              {"prefill_ms", median_after(timing.warmup, prefill_ms_)},
              {"decoding_ms", median_after(timing.warmup, decoding_ms_)},
              {"decoding_passes", decoding.passes()}};
  const at::Tensor right = decoding.finish_without_guesses();
  // A sample whose logits overflowed has no token to guess.
  const at::Tensor guesses = right.clamp_min(0);
  result["best_decoding_ms"] =
      median_of_sorted(time_runs({.steps = timing.steps, .seconds = 0, .warmup = 0}, [&] {
        decoding.rewind(guesses);
        decoding.finish();
      }));
  result["best_decoding_passes"] = decoding.passes();
  return result;
}

}  // namespace sinew
