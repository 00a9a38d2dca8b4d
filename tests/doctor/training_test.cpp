#include "data/recordings.h"
#include "doctor/program.h"
#include "support/tiny_pi05.h"

namespace sinew::test {
namespace {

class OnPlugin : public ::testing::Test {
 protected:
  void SetUp() override { record_toys(folder_ / "data", 4); }

  [[nodiscard]] Program start_training(const std::string& run, std::vector<std::string> words,
                                       const std::string& faults = "") const {
    words.insert(words.begin(), {"train", "--dataset.root=" + (folder_ / "data").string(),
                                 "--output_dir=" + (folder_ / run).string(), "--batch_size=2",
                                 "--steps=2", "--log_freq=1", "--threads=1"});
    return Program(words, with_plugin(faults));
  }

  TemporaryFolder folder_;
};

TEST_F(OnPlugin, TrainingGivesTheCpusLossesAndGradients) {
  const auto start = [&](const std::string& device) {
    return start_training(device, {"--policy.type=pi05", "--policy.size=tiny", "--precision=fp32",
                                   "--policy.image_resolution=[8,8]", "--policy.device=" + device});
  };
  Program on_cpu = start("cpu");
  const Finished on_card = start("npu").wait();
  ASSERT_EQ(on_card.status, 0) << on_card.err;
  ASSERT_EQ(on_cpu.wait().status, 0);
  const std::vector<Json> expected = read_json_lines(folder_ / "cpu" / "metrics.jsonl");
  const std::vector<Json> got = read_json_lines(folder_ / "npu" / "metrics.jsonl");
  ASSERT_EQ(got.size(), 2U);
  for (std::size_t step = 0; step < got.size(); ++step) {
    for (const char* figure : {"loss", "grad_norm"}) {
      const double value = expected[step][figure];
      EXPECT_NEAR(got[step][figure].get<double>(), value, 1e-3 * value) << figure;
    }
  }
}

TEST_F(OnPlugin, AutoTakesBf16OnlyFromACardThatHasIt) {
  const std::vector<std::string> wide{
      "--policy.type=act",       "--policy.size=tiny",     "--steps=1",
      "--save_checkpoint=false", "--policy.dim_model=256", "--policy.dim_feedforward=256"};
  Program with_bf16 = start_training("with", wide);
  const Finished without = start_training("without", wide, "no_bf16").wait();
  EXPECT_EQ(without.status, 0);
  EXPECT_TRUE(contains(without.err, {"Precision: fp32, since Ascend910B3 has no fast bf16"}));
  const Finished with = with_bf16.wait();
  EXPECT_EQ(with.status, 0);
  EXPECT_TRUE(contains(with.err, {"Precision: bf16, which is faster than fp32 on Ascend910B3"}));
}

TEST_F(OnPlugin, AnInferenceCardPredictsAsTheCpuDoes) {
  const TinyCheckpoint checkpoint;
  Batch input = reference_inputs();
  input.tensors.erase(kAction);
  write_batch(folder_ / "in", input);
  const auto start = [&](const std::string& device, const std::string& precision) {
    return Program(
        {"predict", "--policy.path=" + checkpoint.path().string(),
         "--input=" + (folder_ / "in").string(), "--output=" + (folder_ / device).string(),
         "--policy.device=" + device, "--precision=" + precision, "--threads=1"},
        with_plugin("backward,no_bf16", "Ascend310P3"));
  };
  Program on_cpu = start("cpu", "fp32");
  const Finished on_card = start("npu", "fp16").wait();
  ASSERT_EQ(on_card.status, 0) << on_card.err;
  ASSERT_EQ(on_cpu.wait().status, 0);
  const at::Tensor expected = SafetensorsFile(folder_ / "cpu").read("action");
  const at::Tensor got = SafetensorsFile(folder_ / "npu").read("action");
  EXPECT_TRUE(close(got, expected, 1e-2 * expected.abs().max().item<double>()));
  EXPECT_FALSE(got.equal(expected));
}

}  // namespace
}  // namespace sinew::test
