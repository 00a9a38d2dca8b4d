#include <ATen/ATen.h>

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>

#include "base/random.h"
#include "kernels/matmul.h"
#include "layers/block.h"
#include "support/ranks.h"
#include "support/tiny_pi05.h"
#include "train/loop.h"
#include "train/metrics_log.h"
#include "train/profile/profiler.h"
#include "train/profile/summary.h"

namespace sinew::test {
namespace {

using profile::Event;
using Kind = Event::Kind;
using Hooks = std::vector<std::unique_ptr<Hook>>;

Event range_event(std::string_view name, std::int64_t start, std::int64_t end,
                  std::uint64_t thread = 1) {
  return {.name = std::string(name), .start_ns = start, .end_ns = end, .thread = thread};
}

Event event_of(Kind kind, const char* name, std::int64_t start, std::int64_t end,
               std::uint64_t id) {
  return {.kind = kind, .name = name, .start_ns = start, .end_ns = end, .thread = 1, .id = id};
}

TEST(ProfileSchedule, IsThatOfTorchProfiler) {
  const Json rows = read_json(fixture("profile/schedules.json"));
  ASSERT_EQ(rows.size(), 36);
  for (const Json& row : rows) {
    const ProfileOptions options{true, row[0], row[1], row[2], row[3]};
    std::string actions;
    for (int step = 0; step < 20; ++step) {
      actions += std::to_string(static_cast<int>(options.action(step)));
    }
    EXPECT_EQ(actions, row[4].get<std::string>()) << row;
  }
}

TEST(ProfileTally, GivesEachInstantToTheInnermostPhaseAndOperator) {
  const auto allocation = [](std::int64_t time, std::int64_t bytes) {
    return Event{.kind = Kind::kAllocation, .start_ns = time, .end_ns = time, .bytes = bytes};
  };
  const std::vector<std::string> blocks{"net.0.", "net.11."};
  const profile::Tally tally = profile::tally(
      {range_event("ProfilerStep#7", 0, 100), range_event("data", 0, 10),
       range_event("forward", 10, 40), range_event("net.0.", 12, 20),
       range_event("net.11.", 20, 39), event_of(Kind::kOperator, "outer", 21, 38, 1),
       event_of(Kind::kOperator, "inner", 22, 25, 2), range_event("communication", 30, 34),
       range_event("backward", 40, 95), range_event("net.11. backward", 45, 80, 3),
       range_event("recomputation", 50, 60, 2), allocation(13, 500), allocation(14, 300),
       allocation(15, -500), allocation(16, 400), range_event("checkpoint", 100, 130),
       event_of(Kind::kOperator, "inner", 101, 120, 3), allocation(102, 9000),
       range_event("ProfilerStep#8", 130, 131)},
      1, blocks);
  const profile::TimeByPhase phases{{"data", 10},     {"forward", 26},       {"communication", 4},
                                    {"backward", 45}, {"recomputation", 10}, {"other", 5}};
  EXPECT_EQ(tally.phases, phases);
  const profile::TimeByPhase of_blocks{
      {"forward", 23}, {"communication", 4}, {"backward", 25}, {"recomputation", 10}};
  EXPECT_EQ(tally.blocks.at("net.*"), of_blocks);
  EXPECT_EQ(tally.operators.at("outer").total.ns, 10);
  EXPECT_EQ(tally.operators.at("inner").total.ns, 3);
  EXPECT_EQ(tally.between_steps.at("checkpoint"), 30);
  EXPECT_EQ(tally.step_bytes, 800);
}

TEST(ProfileTally, FollowsTheCardAndCountsOnlyExposedCommunication) {
  const profile::Tally tally = profile::tally(
      {range_event("ProfilerStep#1", 0, 100), range_event("data", 0, 5),
       range_event("forward", 5, 10), event_of(Kind::kOperator, "mm", 6, 7, 1),
       range_event("backward", 10, 20), event_of(Kind::kOperator, "mm", 11, 12, 2),
       range_event("communication", 13, 15), event_of(Kind::kOperator, "nccl", 13, 14, 3),
       event_of(Kind::kCardWork, "gemm", 8, 30, 1), event_of(Kind::kCardWork, "gemm", 30, 70, 2),
       event_of(Kind::kCardWork, "reduce", 50, 90, 3)},
      1, {});
  const profile::TimeByPhase phases{
      {"data", 5}, {"forward", 22}, {"backward", 40}, {"communication", 20}, {"card_idle", 13}};
  EXPECT_EQ(tally.phases, phases);
  EXPECT_EQ(tally.operators.at("mm").total.ns, 62);
}

// The numbers are those of libkineto::ActivityType.
TEST(ProfileTrace, CountsACardsKernelsAndCopiesButNotItsAnnotationsOrDriver) {
  for (const std::uint8_t copy_or_kernel : {3, 4, 5}) {
    EXPECT_EQ(profile::kind_of_activity(copy_or_kernel, c10::kCUDA), Kind::kCardWork);
  }
  EXPECT_EQ(profile::kind_of_activity(2, c10::kCUDA), std::nullopt);
  for (const std::uint8_t runtime_driver_or_overhead : {7, 8, 11}) {
    EXPECT_EQ(profile::kind_of_activity(runtime_driver_or_overhead, c10::kCPU), std::nullopt);
  }
}

TEST(ProfileTally, AgreesWithLookingAtEveryInstant) {
  constexpr std::array kNames{phase::kData, phase::kForward, phase::kBackward, phase::kOptimizer};
  for (int trial = 0; trial < 200; ++trial) {
    Random random(1, "ranges", trial);
    std::vector<Event> events{range_event("ProfilerStep#1", 10, 50)};
    for (std::int64_t start = random.below(9); start < 60; start += 1 + random.below(9)) {
      events.push_back(range_event(kNames.at(random.below(4)), start, start + random.below(20)));
    }
    profile::TimeByPhase expected;
    for (std::int64_t time = 10; time < 50; ++time) {
      std::string_view innermost = profile::kOther;
      for (const Event& event : std::span(events).subspan(1)) {
        if (event.start_ns <= time && time < event.end_ns) innermost = event.name;
      }
      ++expected[innermost];
    }
    profile::Tally tally = profile::tally(events, 1, {});
    ASSERT_EQ(tally.phases, expected) << trial;
  }
}

/// The findings for ranks whose phases take these milliseconds, at the full matrix rate.
Json findings_for(const std::vector<profile::TimeByPhase>& ranks, Traffic traffic = {}) {
  std::vector<Json> described;
  for (profile::TimeByPhase phases : ranks) {
    for (auto& [name, time] : phases) time *= 1'000'000;
    described.push_back(profile::describe_rank({.steps = 1,
                                                .times = {.phases = phases},
                                                .flops = 100'000'000,
                                                .traffic = traffic,
                                                .matrix_rate = 1}));
  }
  Json texts = Json::object();
  const Json summary = profile::summarize(described, 1, 1, {});
  for (const Json& finding : summary["findings"])
    texts[finding["kind"].get<std::string>()] = finding["text"];
  return texts;
}

TEST(ProfileFindings, AreMadeOnlyWhereTheFiguresSupportThem) {
  const auto is_only = [](const Json& found, const char* kind, std::string_view text) {
    EXPECT_EQ(found.size(), 1) << found;
    return contains(found.value(kind, ""), {text});
  };
  const profile::TimeByPhase healthy{{"forward", 85}, {"optimizer", 10}, {"data", 5}};
  EXPECT_EQ(findings_for({healthy, healthy}), Json::object());
  EXPECT_TRUE(is_only(findings_for({{{"forward", 70}, {"data", 30}}}), "data", "30%"));
  EXPECT_TRUE(is_only(findings_for({{{"forward", 1000}}}), "low_rate", "10%"));
  EXPECT_TRUE(is_only(findings_for({{{"forward", 80}, {"recomputation", 20}}}), "recomputation",
                      "--policy.gradient_checkpointing_stride"));
  const profile::TimeByPhase updating{{"forward", 60}, {"optimizer", 40}};
  EXPECT_TRUE(is_only(findings_for({updating, updating}), "optimizer", "--parallel=zero2"));

  // Waiting for a slow rank, or for one without data, is not the network's fault.
  const profile::TimeByPhase waiting{{"forward", 60}, {"communication", 40}};
  EXPECT_TRUE(is_only(findings_for({waiting, {{"forward", 100}}, waiting}), "slow_rank", "Rank 1"));
  EXPECT_TRUE(is_only(findings_for({waiting, {{"forward", 60}, {"data", 40}}}), "data", "Rank 1"));
  EXPECT_TRUE(is_only(findings_for({waiting, waiting}), "communication", "accumulation"));
  EXPECT_TRUE(is_only(findings_for({waiting, waiting}, {.all_gather_bytes = 1}), "communication",
                      "--parallel=ddp"));
}

struct ProductBlock : NamedBlock {
  explicit ProductBlock(const Scope& scope) : NamedBlock(scope) {}
  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const {
    return kernels::linear(x, weight, {}).tanh();
  }
  at::Tensor weight = at::ones({16, 16}).requires_grad_();
};

/// A hook that multiplies, as validation does.
class Evaluating final : public Hook {
 public:
  void after_step(StepReport& /*report*/) override {
    const profile::OpaqueRange range(phase::kEvaluation);
    kernels::linear(at::ones({777, 3}), at::ones({3, 3}), {});
  }
};

/// Two blocks, and a loop that is not the trainer's.
class Profiled : public ::testing::Test {
 protected:
  void start(ProfileOptions options, std::int64_t steps_done, std::int64_t total_steps) {
    hooks_.push_back(std::make_unique<Evaluating>());
    hooks_.push_back(std::make_unique<MetricsLog>(
        MetricsLog::Settings{.path = folder_ / "metrics.jsonl", .parallel = "ddp"}));
    add_profiler(hooks_, {.options = options,
                          .output_dir = folder_,
                          .total_steps = total_steps,
                          .blocks = &parameters_.block_set(),
                          .matrix_rate = [] { return 50.0; }});
    for (const auto& hook : hooks_) hook->on_start(steps_done);
    report_.step = steps_done;
    total_steps_ = total_steps;
  }

  void take_steps(int count, const std::function<void()>& more = [] {}) {
    for (int i = 0; i < count; ++i) {
      at::Tensor x = at::ones({5, 16});
      {
        const ProfileRange range(phase::kForward);
        for (const ProductBlock& block : blocks_) x = run_block(block, x);
      }
      {
        const ProfileRange range(phase::kBackward);
        x.sum().backward();
      }
      more();
      const double seconds = at::hasThreadLocalCallbacks() ? 100 : 2;
      report_ = {.step = report_.step + 1,
                 .is_last = report_.step + 1 == total_steps_,
                 .samples = 6,
                 .figures = {{"update_s", seconds}, {"data_s", 1}}};
      for (const auto& hook : hooks_) hook->after_step(report_);
    }
  }

  [[nodiscard]] Json summary() const { return read_json(folder_ / kProfileSummaryFile); }

  [[nodiscard]] std::set<std::string> traces() const {
    std::set<std::string> names;
    for (const auto& file : fs::directory_iterator(folder_ / kProfileFolder)) {
      if (file.path().extension() == ".json") names.insert(file.path().filename());
    }
    return names;
  }

  CapturedLog log_;
  fs::path folder_ = shared_folder();
  ParameterSet parameters_;
  std::array<ProductBlock, 2> blocks_{ProductBlock(Scope(parameters_) / "net" / 0),
                                      ProductBlock(Scope(parameters_) / "net" / 1)};
  Hooks hooks_;
  StepReport report_;
  std::int64_t total_steps_ = 0;
};

TEST_F(Profiled, ATraceNamesEveryPassAndTheSummaryCountsUsefulWork) {
  parameters_.block_set().recompute_every(2);
  start({.is_on = true, .wait = 2, .warmup = 1, .active = 2}, 0, 7);
  take_steps(7);
  const std::string trace = read_file(folder_ / "profile/rank0.000004.pt.trace.json");
  std::map<std::string, int> counts;
  const Json events = parse_json(trace, "trace")["traceEvents"];
  for (const Json& event : events) ++counts[event.value("name", "")];
  const std::map<std::string, int> expected{
      {"ProfilerStep#3", 0},  {"ProfilerStep#4", 1}, {"ProfilerStep#5", 1}, {"forward", 2},
      {"net.0.", 4},          {"net.1.", 2},         {"recomputation", 2},  {"net.0. backward", 2},
      {"net.1. backward", 2}, {"evaluation", 2},     {"sinew::linear", 6}};
  for (const auto& [name, count] : expected) EXPECT_EQ(counts[name], count) << name;
  EXPECT_GT(counts["[memory]"], 0);

  const Json result = summary();
  // Each block's product and its weight's gradient, and the gradient of the second's input.
  EXPECT_EQ(result["compute"]["flops"], 5 * (2 * 5 * 16 * 16));
  EXPECT_EQ(result["untraced_step_ms"], 3000);
  double sum = 0;
  for (const Json& ms : result["phases_ms"]) sum += ms.get<double>();
  double steps_us = 0;
  for (const Json& event : events) {
    if (event.value("name", "").starts_with("ProfilerStep#"))
      steps_us += event["dur"].get<double>();
  }
  EXPECT_NEAR(sum, steps_us / 2e3, 1e-3);
  EXPECT_GT(result["between_steps_ms"]["evaluation"], 0);
  EXPECT_EQ(result["blocks"][0]["name"], "net.*");
  for (const char* pass : {"forward_ms", "backward_ms", "recomputation_ms"}) {
    EXPECT_GT(result["blocks"][0][pass], 0) << pass;
  }
  for (const Json& row : result["operators"]) {
    EXPECT_FALSE(row["name"].get<std::string>().starts_with("net.")) << row;
  }
  EXPECT_TRUE(contains(log_.infos.front(), {"steps 4 to 5", "net.*", "matrix rate of 50"}));
  // Six samples in the three seconds of a step that is not traced.
  EXPECT_EQ(read_json(folder_ / "metrics.jsonl")["samples_per_s"], 2);
  EXPECT_FALSE(at::hasThreadLocalCallbacks());
  EXPECT_FALSE(parameters_.block_set().is_observed());
  EXPECT_TRUE(log_.warnings.empty());
}

TEST_F(Profiled, CyclesCountFromWhereARunResumesAndTheLastMayBeShort) {
  start({.is_on = true, .wait = 0, .warmup = 0, .active = 2, .repeat = 3}, 100, 105);
  take_steps(5);
  const std::set<std::string> expected{"rank0.000101.pt.trace.json", "rank0.000103.pt.trace.json",
                                       "rank0.000105.pt.trace.json"};
  EXPECT_EQ(traces(), expected);
  const std::vector<Json> cycles = read_json_lines(folder_ / "profile/summaries.jsonl");
  ASSERT_EQ(cycles.size(), 3);
  EXPECT_EQ(cycles[0]["compute"]["flops"], cycles[2]["compute"]["flops"]);
  EXPECT_EQ(summary()["first_step"], 105);
  EXPECT_TRUE(contains(log_.warnings.at(0), {"takes 6 steps", "has 5", "only 5"}));
  EXPECT_EQ(read_json(folder_ / "metrics.jsonl")["traced"], true);
}

TEST_F(Profiled, ARunThatEndsBeforeARecordedStepSaysSoAtItsStart) {
  start({.is_on = true}, 0, 3);
  EXPECT_TRUE(contains(log_.warnings.at(0), {"none will be recorded", "--profile-wait=2"}));
  take_steps(3);
  EXPECT_FALSE(fs::exists(folder_ / kProfileFolder));
}

TEST_F(Profiled, AnInterruptedCycleKeepsTheStepsThatItHas) {
  start({.is_on = true, .wait = 0}, 0, 100);
  take_steps(3);
  for (const auto& hook : hooks_) hook->on_interrupt(report_);
  EXPECT_TRUE(contains(log_.warnings.at(0), {"2 of its 3 steps"}));
  EXPECT_EQ(summary()["last_step"], 3);
  EXPECT_EQ(summary()["compute"]["flops"], 5 * (2 * 5 * 16 * 16));
  EXPECT_FALSE(at::hasThreadLocalCallbacks());
}

TEST_F(Profiled, AFailureLeavesNoProfilerRunning) {
  for (const int steps : {0, 2}) {
    start({.is_on = true, .wait = 0}, 0, 100);
    take_steps(steps);
    hooks_.clear();
    EXPECT_FALSE(at::hasThreadLocalCallbacks());
    EXPECT_FALSE(parameters_.block_set().is_observed());
  }
}

TEST_F(Profiled, ARunGoesOnIfItsProfileCannotBeWritten) {
  write_file(folder_ / kProfileFolder, "not a folder");
  start({.is_on = true, .wait = 0, .active = 1}, 0, 3);
  take_steps(3);
  EXPECT_TRUE(contains(log_.warnings.at(0), {"Could not write the trace"}));
}

TEST_F(Profiled, TheSlowestRankIsTheOneThatWorksLongestAndNotOneThatWaits) {
  if (!runs_as_rank(2)) return;
  start({.is_on = true, .wait = 0, .warmup = 0, .active = 2}, 0, 2);
  take_steps(2, [] {
    if (world().rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(300));
    world().all_reduce(at::ones({1000})).wait();
  });
  if (!world().is_leader()) return;
  const Json result = summary();
  EXPECT_EQ(result["slowest_rank"], 1);
  EXPECT_EQ(result["communication"]["all_reduce_bytes"], 4000);
  EXPECT_GT(result["ranks"][0]["phases_ms"]["communication"], 0);
  EXPECT_GE(result["ranks"][1]["work_ms"], 300);
  EXPECT_EQ(traces().size(), 2);
  const Json trace = read_json(folder_ / "profile/rank1.000001.pt.trace.json");
  EXPECT_EQ(trace["distributedInfo"]["rank"], 1);
  EXPECT_TRUE(contains(dump_json(trace), {"gloo:all_reduce"}));
  const std::vector<Json> lines = read_json_lines(folder_ / "metrics.jsonl");
  ASSERT_EQ(lines.size(), 1);
  EXPECT_EQ(lines[0]["ranks"], 2);
}

TEST(Profiler, ChangesNoWeightAndListsOurOwnKernels) {
  const CapturedLog log;
  const TemporaryFolder folder;
  const auto train = [&](bool is_on) {
    const auto policy = TinyCheckpoint().load(PolicyUse::kTraining);
    Learner learner(*policy, Recipe::from_preset(policy->training_preset()), 3, 0);
    Hooks hooks;
    add_profiler(hooks, {.options = {.is_on = is_on, .wait = 0, .active = 2},
                         .output_dir = folder.path(),
                         .total_steps = 3,
                         .blocks = &policy->parameters().block_set(),
                         .matrix_rate = [] { return 1.0; }});
    run_training(learner, reference_inputs, 1, hooks);
    return policy->parameters().values();
  };
  const NamedTensors plain = train(false);
  EXPECT_TRUE(contains(fmt::format("{}", log.warnings), {"no effect without --profile"}));
  EXPECT_TRUE(fs::is_empty(folder.path()));
  for (const auto& [name, value] : train(true)) EXPECT_TRUE(value.equal(plain.at(name))) << name;

  const Json summary = read_json(folder / kProfileSummaryFile);
  for (const char* name : {"data", "forward", "backward", "optimizer"}) {
    EXPECT_GT(summary["phases_ms"][name], 0) << name;
  }
  const std::string trace = read_file(folder / summary["ranks"][0]["trace"].get<std::string>());
  EXPECT_TRUE(contains(trace, {"sinew::attention", "sinew::adamw_update", "Input Dims"}));
  if (kernels::PackedMatrix::supports(at::ones({1, 1}))) {
    EXPECT_TRUE(contains(trace, {"sinew::linear_backward", "sinew::attention_backward"}));
  }
}

}  // namespace
}  // namespace sinew::test
