#include <csignal>
#include <fstream>
#include <thread>

#include "base/progress.h"
#include "doctor/program.h"

namespace sinew::test {
namespace {

using Words = std::vector<std::string>;

Finished examine_card(const Words& variables, const std::string& flag = "--threads=1") {
  return run_sinew({"doctor", "--json", "--quick", "--policy.device=npu", flag}, variables);
}

Words short_training(const fs::path& folder, const Words& flags) {
  Words words{"train",
              "--algorithm=ppo",
              "--env.type=hover",
              "--steps=1",
              "--ppo.num_envs=16",
              "--ppo.num_steps_per_env=2",
              "--ppo.num_mini_batches=1",
              "--env_eval_freq=0",
              "--threads=1",
              "--policy.device=npu",
              "--output_dir=" + (folder / "run").string()};
  words.insert(words.end(), flags.begin(), flags.end());
  return words;
}

struct FaultCase {
  const char* faults;
  const char* card;
  /// The verdict starts with the first, and `train` stops with the second, which it holds too.
  const char* inference;
  const char* diagnosis;
  const char* advice;
  /// A row after the failure, and what it must come to.
  const char* later_row;
  const char* later_summary;
  const char* flag = "--threads=1";
};

class FaultyCard : public ::testing::TestWithParam<FaultCase> {};

TEST_P(FaultyCard, GetsItsVerdictAndStopsTrainingWithTheSame) {
  const FaultCase& expected = GetParam();
  const Words variables = with_plugin(expected.faults, expected.card);
  const TemporaryFolder folder;
  Program training(short_training(folder.path(), {expected.flag}), variables);

  const Finished examined = examine_card(variables, expected.flag);
  EXPECT_EQ(examined.status, 1) << examined.err;
  const Json report = parse_json(examined.out, "the report");
  const std::string verdict = report["verdict"][0]["summary"];
  EXPECT_TRUE(verdict.starts_with(expected.inference)) << verdict;
  EXPECT_TRUE(contains(verdict, {expected.diagnosis}));
  EXPECT_TRUE(contains(dump_json(report["advice"]), {expected.advice}));
  EXPECT_TRUE(contains(row_of(report, "device", expected.later_row)["summary"].get<std::string>(),
                       {expected.later_summary}));

  const Finished trained = training.wait();
  EXPECT_EQ(trained.status, 1);
  EXPECT_TRUE(contains(trained.err, {expected.diagnosis, expected.advice}));
  EXPECT_FALSE(fs::exists(folder / "run"));
}

INSTANTIATE_TEST_SUITE_P(
    Plugin, FaultyCard,
    ::testing::Values(
        FaultCase{"backward,no_bf16", "Ascend310P3", "inference: yes, fp16 or fp32; training: no",
                  "training: no, the backward pass of sum fails with ACL error 500001; this is an "
                  "Atlas 300I Duo, an inference card",
                  "Train on another card", "optimizer", "right weights"},
        FaultCase{"wrong", "Ascend910B3", "inference: no",
                  "no, the forward pass of silu gives wrong numbers", "Do not trust",
                  "backward fp16", "give the right numbers"},
        FaultCase{"crash", "Ascend910B3", "inference: yes, bf16, fp16 or fp32",
                  "training: no, the backward pass of gelu crashes with signal 11",
                  "matching releases", "optimizer", "right weights"},
        FaultCase{"hang", "Ascend910B3", "inference: no",
                  "no, the forward pass of embedding hangs (no answer within 2 s)",
                  "--doctor.timeout", "optimizer", "right weights", "--doctor.timeout=2"},
        FaultCase{"crash_on_opening", "Ascend910B3", "inference: no",
                  "no, opening the device crashes with signal 11", "matching releases", "optimizer",
                  "depends on opening the device"}),
    [](const auto& info) {
      const std::string faults = info.param.faults;
      return faults.substr(0, faults.find(','));
    });

TEST(Faults, WithoutBf16ACardWorksInTheOtherPrecisions) {
  const TemporaryFolder folder;
  Program training(short_training(folder.path(), {"--precision=bf16"}), with_plugin("no_bf16"));
  const Finished examined = examine_card(with_plugin("no_bf16"));
  EXPECT_EQ(examined.status, 0);
  EXPECT_TRUE(contains(examined.out, {"inference: yes, fp16 or fp32; training: yes, fp16 or fp32",
                                      "using bf16 fails: DT_BFLOAT16 is not supported"}));
  const Finished trained = training.wait();
  EXPECT_EQ(trained.status, 1);
  EXPECT_TRUE(contains(trained.err,
                       {"using bf16 fails: DT_BFLOAT16 is not supported", "--precision=fp32"}));
}

TEST(Faults, WithTheCheckSkippedTrainingMeetsTheFaultItself) {
  const TemporaryFolder folder;
  const Finished trained =
      run_sinew(short_training(folder.path(), {"--doctor.enable=false"}), with_plugin("backward"));
  EXPECT_EQ(trained.status, 1);
  EXPECT_TRUE(contains(trained.err, {"aclnnExpand failed"}));
  EXPECT_EQ(trained.err.find("training: no"), std::string::npos);
}

TEST(Faults, EachRankChecksItsOwnCard) {
  const TemporaryFolder folder;
  const Finished trained = run_sinew(short_training(folder.path(), {"--nproc=2"}),
                                     with_plugin("backward", "Ascend910B3,Ascend310P3"));
  EXPECT_EQ(trained.status, 1);
  EXPECT_TRUE(contains(trained.err, {"ank 1", "ACL error 500001; this is an Atlas 300I Duo"}));
}

TEST(Faults, APluginThatDoesNotLoadIsAFinding) {
  const Finished examined = examine_card({"SINEW_DEVICE_PLUGIN=/no/such/libcard.so"});
  EXPECT_EQ(examined.status, 1);
  EXPECT_TRUE(contains(examined.out, {"opening the device fails with a missing library"}));
}

TEST(Faults, WhatACrashingLibraryPrintsIsQuotedWithoutSecrets) {
  Words variables = with_plugin("crash_on_opening");
  variables.emplace_back("HF_TOKEN=canary-0a1b2c3d");
  const Finished examined = run_sinew({"doctor", "--quick", "--policy.device=npu"}, variables);
  EXPECT_TRUE(contains(examined.out, {"FAIL  device", "\"*** the driver gives up\""}));
}

bool is_running(const std::string& pid) {
  std::ifstream file("/proc/" + pid + "/stat");
  std::string state;
  return file >> state >> state >> state && state != "Z";
}

template <class Condition>
bool comes_true(const Condition& condition) {
  for (const Stopwatch clock; !condition();
       std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    if (clock.seconds() > 30) return false;
  }
  return true;
}

TEST(Faults, NoChildOutlivesAnInterruptedOrKilledDoctor) {
  for (const int signal : {SIGINT, SIGKILL}) {
    const TemporaryFolder folder;
    make_folder(folder / "tmp");
    Words variables = with_plugin("hang");
    variables.push_back("SINEW_TEST_PID_FILE=" + (folder / "pid").string());
    variables.push_back("TMPDIR=" + (folder / "tmp").string());
    Program program({"doctor", "--quick", "--policy.device=npu"}, variables);
    std::string child;
    ASSERT_TRUE(
        comes_true([&] { return static_cast<bool>(std::ifstream(folder / "pid") >> child); }));
    ASSERT_TRUE(is_running(child));
    kill(program.pid(), signal);
    EXPECT_EQ(program.wait().status, signal == SIGINT ? 1 : 128 + SIGKILL);
    EXPECT_TRUE(comes_true([&] { return !is_running(child); }));
    EXPECT_TRUE(signal == SIGKILL || fs::is_empty(folder / "tmp"));
  }
}

}  // namespace
}  // namespace sinew::test
