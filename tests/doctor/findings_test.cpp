#include <ATen/ATen.h>

#include <sstream>

#include "base/random.h"
#include "base/secrets.h"
#include "doctor/child.h"
#include "doctor/known_errors.h"
#include "doctor/report.h"
#include "doctor/twins.h"
#include "doctor/verdict.h"
#include "support/support.h"

namespace sinew::test {
namespace {

using doctor::Stage;
using doctor::Stake;
using doctor::Status;

/// A card's section in which all has passed.
doctor::Section sound_card() {
  doctor::Section section{
      {.stage = Stage::kDevice, .device = "npu", .precisions = {"bf16", "fp16"}}};
  for (const doctor::Check& check : doctor::checks_of(section.request)) {
    section.findings.push_back({check.label, {.facts = {{"name", "Ascend910B3"}}}});
  }
  return section;
}

std::string verdict_after(std::string_view name, const doctor::Result& result, Stake work) {
  doctor::Section section = sound_card();
  for (doctor::Finding& finding : section.findings) {
    if (finding.label.name == name) finding.result = result;
  }
  return doctor::judge(section.findings, work, std::vector<std::string>{"bf16", "fp16", "fp32"})
      .summary;
}

TEST(KnownErrors, AreRecognisedAsLibrariesWordThem) {
  for (const auto& [message, name, advice] : std::vector<std::array<const char*, 3>>{
           {"NPU function error: SetPrecisionMode, error code is 500001\n", "ACL error 500001",
            "Python packages"},
           {"(External) ACL error, the error code is : 500002.", "ACL error 500002", "plog"},
           {"call aclnnInplaceZero failed, error code is 561103", "ACL error 561103", "kernels"},
           {"error code = 0x80, then error code is 507033", "ACL error 507033", "npu-smi"},
           {"error code is 507999", "ACL error 507999", "plog"},
           {"HcclAllreduce, error code is 6\nEI0006: Getting socket times out", "an HCCL timeout",
            "HCCL_CONNECT_TIMEOUT"},
           {"libtorch_npu.so: undefined symbol: _ZN3c10", "an undefined symbol", "ABI"},
           {"CUDA error: no kernel image is available for execution", "no code for this card",
            "architecture"},
           {"HIP error: invalid device function", "no code for this card", "Hygon"},
           {"NCCL error, unhandled system error", "an NCCL system error", "--shm-size"}}) {
    const auto known = doctor::recognise_error(message);
    ASSERT_TRUE(known) << message;
    EXPECT_EQ(known->name, name);
    EXPECT_TRUE(contains(known->advice, {advice}));
  }
  for (const char* other : {"", "error code", "500001 bytes", "error code is 5000012"}) {
    EXPECT_FALSE(doctor::recognise_error(other)) << other;
  }
}

TEST(Verdict, RulesOutOnlyWhatDependsOnTheFailure) {
  const doctor::Result error{Status::kFailed, "It broke. Mend it."};
  EXPECT_EQ(verdict_after("the backward pass of bmm in fp16", error, Stake::kTraining),
            "yes, bf16 or fp32");
  EXPECT_EQ(verdict_after("the backward pass of bmm in fp16", error, Stake::kInference),
            "yes, bf16, fp16 or fp32");
  EXPECT_EQ(verdict_after("the forward pass of bmm", error, Stake::kTraining),
            "no, the forward pass of bmm fails: It broke");
  EXPECT_EQ(verdict_after("the optimizer's step", {Status::kSkipped, "why"}, Stake::kTraining),
            "no, the optimizer's step was not tried (why)");
  EXPECT_EQ(verdict_after("probing fused attention", error, Stake::kTraining),
            "yes, bf16, fp16 or fp32");
}

TEST(Verdict, ReadsWhatALibraryPrintedBeforeItCrashed) {
  EXPECT_EQ(verdict_after(doctor::kOpening,
                          {.status = Status::kCrashed,
                           .detail = "exit status 127",
                           .output = "symbol lookup error: undefined symbol: aclrtGetDevice"},
                          Stake::kInference),
            "no, opening the device crashes with an undefined symbol");
}

TEST(Report, OfAnyFindingsIsTidyTrueAndFreeOfSecrets) {
  const std::string secret = "canary-4be1c07d";
  register_secret(secret);
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    Random random(seed, "findings");
    std::vector sections{sound_card()};
    bool can_train = true;
    for (doctor::Finding& finding : sections[0].findings) {
      if (random.below(60) > 0) continue;
      std::string words = secret;
      for (std::int64_t count = random.below(80); count > 0; --count)
        words += " \xff\"a\n" + secret;
      finding.result = {static_cast<Status>(3 + random.below(4)), words, "", {}, words};
      can_train &= !finding.label.precision.empty() || finding.label.stake == Stake::kNothing;
    }
    const std::string text = doctor::format_section(sections[0]) + doctor::format_verdict(sections);
    const std::string json = doctor::format_json(sections);
    EXPECT_EQ((text + json).find("canary"), std::string::npos) << seed;
    EXPECT_EQ(parse_json(json, "the report")["stages"][0]["training"].empty(), !can_train) << seed;
    EXPECT_EQ(doctor::is_sound(sections[0]), can_train) << seed;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) EXPECT_LE(line.size(), 100U) << line;
  }
}

TEST(Twins, AKernelThatStraysFromItsTwinIsNoticed) {
  const doctor::TwinnedOperator stray{
      "stray", false, [](const doctor::FloatOperands& operands, Precision, bool is_plain) {
        return operands({4, 4}) * (is_plain ? 1 : 1.02);
      }};
  EXPECT_EQ(doctor::probe_twinned(stray, {}, Pass::kForward).status, ProbeResult::Status::kWrong);
}

TEST(Stages, RunInThisProcessWhereAnotherProgramCallsTheLibrary) {
  ASSERT_FALSE(doctor::has_children());
  const doctor::Findings findings =
      doctor::run_stage({.stage = Stage::kDevice, .precisions = {"bf16", "fp16", "int8"}}, 60);
  EXPECT_GT(findings.size(), 60U);
  for (const doctor::Finding& finding : findings) {
    EXPECT_EQ(finding.result.status, Status::kPassed) << doctor::describe_failure(finding);
  }
}

}  // namespace
}  // namespace sinew::test
