// Neither a sample's neighbours, nor padding, nor guesses change what OpenVLA answers.

#include <ATen/ATen.h>

#include "base/speedup_record.h"
#include "policies/openvla/policy.h"
#include "support/tiny_openvla.h"

namespace sinew::test {
namespace {

openvla::OpenVlaPolicy& as_openvla(Policy& policy) {
  return dynamic_cast<openvla::OpenVlaPolicy&>(policy);
}

/// The parameters are the padding, and whether attention may be fused and may be mask-free.
class OpenVlaPadding : public ::testing::TestWithParam<std::tuple<std::string, bool, bool>> {
 protected:
  /// Selects the speed-ups, so that the record holds only what follows.
  [[nodiscard]] std::unique_ptr<Policy> load(const TinyOpenVla& checkpoint) const {
    SpeedupOptions choice;
    choice[Speedup::kSkipPadding] = padding_ == "packed";
    if (padding_.ends_with("buckets")) choice[Speedup::kTextBuckets] = true;
    choice[Speedup::kFusedAttention] = is_fused_;
    choice[Speedup::kMaskFreeAttention] = may_drop_mask_;
    select_speedups(choice);
    return checkpoint.load(PolicyUse::kInference,
                           {{"padding_side", padding_.starts_with("left") ? "left" : "right"}});
  }

  void expect_the_layout_and_kernel() const {
    EXPECT_EQ(notes_on(Speedup::kSkipPadding).is_applied, padding_ == "packed");
    EXPECT_EQ(notes_on(Speedup::kTextBuckets).is_applied, padding_.ends_with("buckets"));
    // The towers attend too. That it never stepped aside shows that Llama took it as well.
    EXPECT_EQ(notes_on(Speedup::kFusedAttention).is_applied, is_fused_);
    EXPECT_STREQ(notes_on(Speedup::kFusedAttention).obstacle, nullptr);
  }

  ScopedSpeedups restored_{{}};
  std::string padding_ = std::get<0>(GetParam());
  bool is_fused_ = std::get<1>(GetParam());
  bool may_drop_mask_ = std::get<2>(GetParam());
};

TEST_P(OpenVlaPadding, ABatchGivesWhatEachPromptGivesAlone) {
  const auto policy = load(TinyOpenVla());
  const Batch batch = openvla_inputs();
  const at::Tensor logits = as_openvla(*policy).labelled_logits(batch);
  expect_the_layout_and_kernel();
  const auto [is_mask_free, obstacle] = notes_on(Speedup::kMaskFreeAttention);
  const bool needs_mask = padding_.starts_with("left");
  EXPECT_EQ(is_mask_free, may_drop_mask_ && !needs_mask);
  EXPECT_EQ(obstacle != nullptr && contains(obstacle, {"left padding"}),
            may_drop_mask_ && needs_mask);

  const at::Tensor actions = predict(*policy, batch);
  EXPECT_TRUE(close(actions, openvla_results().read("tokens/action"), 1e-5));
  EXPECT_TRUE(close(logits.logsumexp(1), openvla_results().read("tokens/log_sums"), 1e-4));
  for (std::int64_t i = 0; i < batch.size(); ++i) {
    const Batch alone = batch.slice(i, i + 1);
    EXPECT_TRUE(predict(*policy, alone)[0].equal(actions[i])) << i;
    EXPECT_TRUE(close(as_openvla(*policy).labelled_logits(alone), logits.chunk(3)[i], 1e-4)) << i;
  }
}

TEST_P(OpenVlaPadding, OftAlwaysMasksItsPadding) {
  const auto policy = load(TinyOpenVla(/*is_oft=*/true));
  const Batch batch = openvla_inputs();
  const at::Tensor actions = predict(*policy, batch);
  expect_the_layout_and_kernel();
  EXPECT_FALSE(notes_on(Speedup::kMaskFreeAttention).is_applied);
  EXPECT_TRUE(close(actions, openvla_results().read("oft/action"), 1e-5));
  for (std::int64_t i = 0; i < batch.size(); ++i) {
    EXPECT_TRUE(close(predict(*policy, batch.slice(i, i + 1))[0], actions[i], 1e-5)) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Paths, OpenVlaPadding,
                         ::testing::Combine(::testing::Values("packed", "right", "left",
                                                              "right_buckets", "left_buckets"),
                                            ::testing::Bool(), ::testing::Bool()));

class OpenVlaGuesses : public ::testing::Test {
 protected:
  static constexpr std::int64_t kValues = 7;

  OpenVlaGuesses() {
    // Actions are then the bins' centres, so that any action token can be guessed.
    checkpoint_.edit_json("dataset_statistics.json", [](Json& json) {
      json.front()["action"] = {{"q01", std::vector(kValues, -1)},
                                {"q99", std::vector(kValues, 1)}};
    });
    policy_ = checkpoint_.load(PolicyUse::kInference);
  }

  static Batch observations(int seed, std::int64_t count) {
    const std::string name = std::to_string(seed);
    const at::Tensor pixels = formula_values(name, {count, kOpenVlaSide, kOpenVlaSide, 3});
    Batch batch{.tensors = {{"observation.images.image", (pixels * 127 + 128).to(at::kByte)}}};
    for (std::int64_t i = 0; i < count; ++i) {
      batch.task.push_back("push block " + std::string((seed + (3 * i)) % 7, '1') + name);
    }
    return batch;
  }

  /// One pass for each token.
  at::Tensor greedy(const Batch& batch) {
    SpeedupOptions choice;
    choice[Speedup::kGuessActions] = false;
    const ScopedSpeedups speedups(choice);
    at::Tensor actions = predict(*policy_, batch).squeeze(1);
    EXPECT_EQ(passes(), kValues - 1);
    return actions;
  }

  at::Tensor guessing(Batch batch, const at::Tensor& guesses) {
    batch.tensors[kPreviousAction] = guesses;
    return predict(*policy_, batch).squeeze(1);
  }

  [[nodiscard]] std::int64_t passes() const { return as_openvla(*policy_).decoding_passes(); }

  TinyOpenVla checkpoint_;
  std::unique_ptr<Policy> policy_;
};

TEST_F(OpenVlaGuesses, NeverChangeTheTokens) {
  for (int seed = 0; seed < 15; ++seed) {
    const Batch batch = observations(seed, 1 + (seed % 5));
    const at::Tensor expected = greedy(batch);
    const at::Tensor others = formula_values(fmt::format("guess {}", seed), expected.sizes());
    const at::Tensor lots = formula_values(fmt::format("lot {}", seed), expected.sizes());
    for (const double threshold : {-1.0, -0.6, 0.0, 1.0}) {
      const at::Tensor guesses = at::where(lots < threshold, others, expected);
      EXPECT_TRUE(guessing(batch, guesses).equal(expected)) << seed << " " << threshold;
      EXPECT_LE(passes(), kValues - 1);
    }
  }
}

TEST_F(OpenVlaGuesses, SaveAPassForEachLeadingTokenThatIsRight) {
  for (int seed = 0; seed < 8; ++seed) {
    const Batch batch = observations(seed, 1);
    const at::Tensor expected = greedy(batch);
    // The outermost centres also stand for other tokens.
    if (expected.abs().max().item<double>() > 0.99) continue;
    for (std::int64_t right = 1; right <= kValues; ++right) {
      const at::Tensor guesses = expected.clone();
      guesses.slice(1, right).neg_().add_(0.02);
      EXPECT_TRUE(guessing(batch, guesses).equal(expected));
      EXPECT_LE(passes(), std::max<std::int64_t>(kValues - right, 1)) << seed << " " << right;
    }
  }
  EXPECT_EQ(passes(), 1);
  EXPECT_TRUE(notes_on(Speedup::kGuessActions).is_applied);
}

}  // namespace
}  // namespace sinew::test
