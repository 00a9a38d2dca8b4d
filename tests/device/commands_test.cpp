#include "cli/commands.h"

#include <ATen/ATen.h>

#include "data/recordings.h"
#include "device/cards.h"
#include "device/runtime.h"
#include "formats/safetensors.h"

namespace sinew::test {
namespace {

class CardCommands : public CardTest {
 protected:
  void TearDown() override { start_runtime({.threads = 1, .precision = "fp32"}); }

  [[nodiscard]] int train(std::vector<std::string> words) const {
    words.insert(words.begin(),
                 {"train", "--threads=1", "--precision=fp16", "--policy.device=" + device().str()});
    ::testing::internal::CaptureStdout();
    int status = 0;
    const CardCounts counts = count([&] { status = run_program(words); });
    EXPECT_EQ(counts.kernels > 0, is_simulated());
    ::testing::internal::GetCapturedStdout();
    return status;
  }
};

TEST_P(CardCommands, TrainValidatesSavesAndResumes) {
  const TemporaryFolder folder;
  record_toys(folder / "data", 8);
  const fs::path checkpoints = folder / "run" / "checkpoints";
  ASSERT_EQ(train({"--dataset.root=" + (folder / "data").string(),
                   "--output_dir=" + (folder / "run").string(), "--policy.type=pi05",
                   "--policy.size=tiny", "--policy.image_resolution=[8,8]", "--batch_size=2",
                   "--dataset.eval_split=0.2", "--steps=8", "--save_freq=5", "--log_freq=1",
                   "--ema.enable=true"}),
            0);
  const auto weights = [&](const char* step, const char* policy = "pretrained_model") {
    return SafetensorsFile(checkpoints / step / policy / "model.safetensors")
        .read("model.action_out_proj.weight");
  };
  const at::Tensor uninterrupted = weights("000008");
  const at::Tensor average = weights("000008", "pretrained_model_ema");
  EXPECT_FALSE(close(average, uninterrupted, 1e-6));
  EXPECT_FALSE(close(weights("000005"), uninterrupted, 1e-5));
  EXPECT_TRUE(contains(read_file(folder / "run" / "metrics.jsonl"), {"eval_loss", "loss_scale"}));

  fs::remove_all(checkpoints / "000008");
  replace_symlink(checkpoints / "last", "000005");
  ASSERT_EQ(train({"--resume=true", "--output_dir=" + (folder / "run").string()}), 0);
  // A real card adds some gradients in an order that varies.
  EXPECT_TRUE(close(weights("000008"), uninterrupted, is_simulated() ? 0 : 1e-3));
  EXPECT_TRUE(close(weights("000008", "pretrained_model_ema"), average, is_simulated() ? 0 : 1e-3));
}

TEST_P(CardCommands, RecomputesOnAutogradsThreadAndEstimatesOnlyWhatLiesOnTheCard) {
  const TemporaryFolder folder;
  record_toys(folder / "data", 4);
  const auto last_norm = [&](const std::string& recomputes) {
    EXPECT_EQ(train({"--dataset.root=" + (folder / "data").string(),
                     "--output_dir=" + (folder / recomputes).string(), "--policy.type=pi05",
                     "--policy.size=tiny", "--policy.image_resolution=[8,8]", "--batch_size=2",
                     "--steps=2", "--precision=fp32", "--log_freq=1",
                     "--policy.gradient_checkpointing=" + recomputes}),
              0);
    const Json parts = read_json(folder / recomputes / "memory.json")["parts"];
    EXPECT_GT(parts["activations"], 0);
    EXPECT_EQ(parts["program"], 0);
    return read_json_lines(folder / recomputes / "metrics.jsonl").back()["grad_norm"].get<double>();
  };
  const double kept = last_norm("false");
  EXPECT_NEAR(last_norm("true"), kept, is_simulated() ? 0 : 1e-2 * kept);
}

ON_BOTH_CARDS(CardCommands);

}  // namespace
}  // namespace sinew::test
