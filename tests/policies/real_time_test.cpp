// Real-time chunking against LeRobot 0.6.1, which guides one sample at a time. Here the three share
// a batch. See tools/fixtures/make_real_time.py.

#include "policies/real_time.h"

#include <ATen/ATen.h>

#include "support/tiny_smolvla.h"

namespace sinew::test {
namespace {

const SafetensorsFile& guided_results() {
  static const SafetensorsFile file(fixture("real_time.safetensors"));
  return file;
}

Json guided_cases() { return Json::parse(guided_results().metadata().at("cases")); }

Batch with_leftover(Batch batch, const std::string& policy, const Json& settings) {
  batch.tensors[kLeftoverActions] = guided_results().read(policy + "/previous");
  batch.tensors[kLeftoverRows] = at::tensor(settings["rows"].get<std::vector<std::int64_t>>());
  batch.tensors[kInferenceDelay] = at::tensor(settings["delay"].get<std::vector<std::int64_t>>());
  return batch;
}

void expect_lerobots_guidance(const std::string& name, const TinyCheckpoint& checkpoint,
                              const Batch& inputs, Json flags = Json::object()) {
  const Json cases = guided_cases();
  for (const auto& [schedule, settings] : cases.items()) {
    SCOPED_TRACE(fmt::format("{}, {}", name, schedule));
    flags["rtc_config"] = settings["config"];
    const auto policy = checkpoint.load(PolicyUse::kInference, flags);
    const Batch batch = with_leftover(inputs, name, settings);
    const at::Tensor expected = guided_results().read(fmt::format("{}/{}", name, schedule));
    EXPECT_TRUE(close(predict(*policy, batch), expected, 2e-5));
    EXPECT_FALSE(close(predict(*policy, inputs), expected, 0.1));
    std::vector<Random> streams = sample_streams(0, "test", 0, batch.size());
    EXPECT_TRUE(close(policy->predict_first(batch, streams, 2), expected.narrow(1, 0, 2), 2e-5));
  }
}

class RealTime : public ::testing::Test {
 protected:
  static Batch guided_inputs(const char* schedule = "default") {
    return with_leftover(reference_inputs(), "pi05", guided_cases()[schedule]);
  }

  CapturedLog log_;
  TinyCheckpoint pi05_;
};

TEST_F(RealTime, Pi05EqualsLeRobotsUnderEverySchedule) {
  expect_lerobots_guidance("pi05", pi05_, reference_inputs());
  const ScopedSpeedups plain({.all = false});
  expect_lerobots_guidance("pi05", pi05_, reference_inputs());
}

TEST_F(RealTime, RelativeActionsAreMeasuredFromTheNewState) {
  fs::copy(fixture("pi05/relative_processors"), pi05_.path(),
           fs::copy_options::overwrite_existing | fs::copy_options::recursive);
  expect_lerobots_guidance("relative", pi05_, reference_inputs());
}

TEST_F(RealTime, SmolVlaEqualsLeRobotsUnderEverySchedule) {
  const TinySmolVla checkpoint;
  expect_lerobots_guidance("smolvla", checkpoint, smolvla_inputs());
  expect_lerobots_guidance("aloha", checkpoint, smolvla_inputs(), {{"adapt_to_pi_aloha", true}});
}

TEST_F(RealTime, WhatIsNotLeftOverChangesNothing) {
  const auto policy = pi05_.load(PolicyUse::kInference);
  const Batch batch = guided_inputs();
  const at::Tensor guided = predict(*policy, batch);
  EXPECT_TRUE(guided[1].equal(predict(*policy, reference_inputs())[1]));
  batch.at(kLeftoverActions)[1].fill_(3e38);
  batch.at(kLeftoverActions)[2].slice(0, 3).fill_(-3e38);
  EXPECT_TRUE(predict(*policy, batch).equal(guided));
}

TEST_F(RealTime, ACheckpointKeepsItsSettingsAndGainsNone) {
  const auto saved_settings = [&] {
    const TemporaryFolder saved;
    pi05_.load(PolicyUse::kTraining)->save(saved.path(), saved.path());
    return read_json(saved / "config.json").value("rtc_config", Json());
  };
  EXPECT_TRUE(saved_settings().is_null());
  pi05_.edit_json("config.json", [](Json& config) {
    config["rtc_config"] = guided_cases()["exp"]["config"];
    config["rtc_config"].update({{"enabled", true}, {"debug", false}, {"debug_maxlen", 100}});
  });
  log_.warnings.clear();
  const auto policy = pi05_.load(PolicyUse::kInference);
  EXPECT_TRUE(log_.warnings.empty());
  EXPECT_TRUE(
      close(predict(*policy, guided_inputs("exp")), guided_results().read("pi05/exp"), 2e-5));
  EXPECT_EQ(saved_settings()["prefix_attention_schedule"], "EXP");
}

TEST_F(RealTime, GuidanceIsNeverDroppedInSilence) {
  const auto policy = pi05_.load(PolicyUse::kInference);
  const auto fails = [&](const char* name, const at::Tensor& value, std::string_view problem) {
    Batch batch = guided_inputs();
    batch.tensors[name] = value;
    if (!value.defined()) batch.tensors.erase(name);
    return fails_with([&] { predict(*policy, batch); }, {name, problem});
  };
  for (const char* name : {kLeftoverActions, kLeftoverRows, kInferenceDelay}) {
    EXPECT_TRUE(fails(name, {}, ""));
    EXPECT_TRUE(fails(name, at::zeros({3, 2}, at::kLong), "shape"));
  }
  EXPECT_TRUE(fails(kLeftoverActions, at::full({3, 6, 5}, NAN), "NaN"));
  EXPECT_TRUE(fails(kLeftoverRows, at::full({3}, 7, at::kLong), "only 6 rows"));
  EXPECT_TRUE(fails(kInferenceDelay, at::full({3}, -1, at::kLong), "from 0 on"));
  EXPECT_TRUE(fails(kInferenceDelay, at::full({3}, 0.5), "whole numbers"));

  const auto off = pi05_.load(PolicyUse::kInference, {{"rtc_config.enabled", false}});
  EXPECT_FALSE(off->spec().chunks_in_real_time);
  EXPECT_TRUE(fails_with([&] { predict(*off, guided_inputs()); }, {"rtc_config.enabled=true"}));
}

}  // namespace
}  // namespace sinew::test
