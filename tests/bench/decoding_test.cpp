// Guessing action tokens changes how many passes run, and no bit of a logit that counts.

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <algorithm>

#include "bench/workload.h"
#include "device/runtime.h"
#include "kernels/matmul.h"
#include "policies/openvla/policy.h"
#include "support/support.h"

namespace sinew::test {
namespace {

/// Each row of logits of which `work` takes the largest.
std::vector<at::Tensor> logits_seen_in(const std::function<void()>& work) {
  static std::vector<at::Tensor> passes;
  const auto watch = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (std::string_view(call.name()) == "aten::max") passes.push_back(call.inputs()[0].toTensor());
    return nullptr;
  };
  const auto handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(watch).needsInputs(true));
  work();
  at::removeCallback(handle);
  return at::cat(std::exchange(passes, {})).unbind();
}

void expect_guesses_to_change_no_bit(openvla::Decoding decoding) {
  at::Tensor tokens;
  const auto greedy = logits_seen_in([&] { tokens = decoding.finish_without_guesses(); });
  const std::int64_t later = tokens.size(1) - 1;
  ASSERT_EQ(std::ssize(greedy), tokens.size(0) * later);
  // The last guess that is run is that of the second-to-last token, so `later` spoils none.
  for (std::int64_t wrong = 1; wrong <= later; ++wrong) {
    const at::Tensor guesses = tokens.clone();
    guesses.select(1, wrong).bitwise_xor_(1);
    decoding.rewind(guesses);
    const auto seen = logits_seen_in([&] { EXPECT_TRUE(decoding.finish().equal(tokens)); });
    for (const at::Tensor& row : greedy) {
      EXPECT_TRUE(std::ranges::any_of(seen, [&](const auto& other) { return other.equal(row); }));
    }
  }
  if (tokens.size(0) == 1) EXPECT_LT(decoding.passes(), later);
}

TEST(GuessedDecoding, HasGreedyDecodingsLogitsBitForBitInEveryPrecision) {
  if (!kernels::PackedMatrix::supports(at::ones({1, 1}))) GTEST_SKIP() << "built without Highway";
  const CapturedLog log;
  const at::NoGradGuard no_gradients;
  const Json sizes{{"depth", 2}, {"mlp_width", 600}, {"vocabulary", 500}};
  for (const std::string_view precision : kPrecisionNames) {
    for (const std::int64_t samples : {1, 2}) {
      SCOPED_TRACE(fmt::format("{}, batch {}", precision, samples));
      start_runtime({.threads = 2, .precision = std::string(precision)});
      const Workload workload = make_workload(
          {.policy = {.type = "openvla", .size = "tiny", .settings = {{"sizes", sizes}}},
           .shapes = "libero",
           .batch_size = samples},
          PolicyUse::kInference);
      const auto policy = workload.plan->build(PolicyUse::kInference, 0);
      expect_guesses_to_change_no_bit(
          dynamic_cast<openvla::OpenVlaPolicy&>(*policy).prefill(workload.batch));
    }
  }
  start_runtime({.threads = 1, .precision = "fp32"});
}

}  // namespace
}  // namespace sinew::test
