// Real processes on Gloo: however a step is divided, it gives what one process gives.

#include "support/ranks.h"

#include <ATen/ATen.h>

#include <cmath>
#include <limits>

#include "device/runtime.h"
#include "formats/safetensors.h"
#include "layers/block.h"
#include "layers/linear.h"
#include "layers/resnet_unit.h"
#include "parallel/division.h"
#include "parallel/world.h"
#include "policies/inputs.h"
#include "policies/planner.h"
#include "policies/registry.h"
#include "support/formula.h"
#include "support/tiny_pi05.h"
#include "train/learner.h"

namespace sinew::test {
namespace {

constexpr std::array kModes{ParallelMode::kDdp, ParallelMode::kZero2, ParallelMode::kFsdp};
constexpr std::int64_t kGlobalBatch = 5;
constexpr std::int64_t kRankSteps = 3;
constexpr std::int64_t kWidth = 12;

class MazeBlock : public NamedBlock {
 public:
  explicit MazeBlock(const Scope& scope)
      : NamedBlock(scope),
        in_({{scope / "gate", 7}, {scope / "up", 7}}, {kWidth}, {.bias = true}),
        out_(scope / "down", 7, kWidth) {}

  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const {
    const std::vector<at::Tensor> both = in_.separately(x);
    return x + out_(both[0].tanh() * both[1]);
  }

 private:
  Linear in_;
  Linear out_;
};

class BatchNormBlock : public NamedBlock {
 public:
  explicit BatchNormBlock(const Scope& scope)
      : NamedBlock(scope),
        unit_(scope / "conv", scope / "norm", {.inputs = 3, .outputs = 3}, ResNetNorm::kBatch) {}

  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const {
    return unit_(x.view({-1, 2, 2, 3}), at::GradMode::is_enabled(), {}).flatten(1);
  }

 private:
  ResNetUnit unit_;
};

/// Each sample takes the blocks that the digits of its instruction name, so no two ranks agree on
/// what comes next, and some weights get no gradient on some. With a batch norm, all take them all.
class MazePolicy final : public Policy {
 public:
  explicit MazePolicy(bool has_batch_norm)
      : blocks_(make_blocks(Scope(parameters_) / "blocks", 4,
                            [](const Scope& scope, std::int64_t) { return MazeBlock(scope); })),
        offset_(&parameters_.declare("offset", {kWidth}, constant(0.1))) {
    if (has_batch_norm) norm_.emplace(Scope(parameters_) / "stem");
    parameters_.freeze("blocks.1.");
    parameters_.freeze("blocks.2.up.");
  }

  at::Tensor loss(const Batch& batch, std::span<Random> streams) override {
    const at::Tensor noise = normal_draws(streams, {kWidth});
    const at::Tensor errors = (outputs(batch) - noise).square();
    // The square root's slope at zero makes a gradient infinite, and leaves the loss as it is.
    const at::Tensor trap = (offset_->value - offset_->value.detach() + batch.at("safe").min());
    return mean_within_episodes(errors, batch) + (trap.sqrt() - trap.detach().sqrt()).mean();
  }

  at::Tensor predict(const Batch& batch, std::span<Random> /*streams*/) override {
    const at::NoGradGuard no_gradients;
    return outputs(batch);
  }

  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }
  ParameterSet& parameters() override { return parameters_; }
  [[nodiscard]] TrainingPreset training_preset() const override { return {}; }

  static Batch samples() {
    return {.tensors = {{"x", formula_values("x", {kGlobalBatch, kWidth})},
                        {"safe", at::ones(kGlobalBatch)}},
            .task = {"012", "30", "1", "2210", "03"}};
  }

 private:
  [[nodiscard]] at::Tensor outputs(const Batch& batch) const {
    at::Tensor x = batch.at("x") + offset_->value;
    if (norm_) {
      x = run_block(*norm_, x);
      for (const MazeBlock& block : blocks_) x = run_block(block, x);
      return x;
    }
    std::vector<at::Tensor> rows = x.split(1);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (const char digit : batch.task[i]) rows[i] = run_block(blocks_[digit - '0'], rows[i]);
    }
    return at::cat(rows);
  }

  PolicySpec spec_;
  ParameterSet parameters_;
  std::vector<MazeBlock> blocks_;
  const Parameter* offset_;
  std::optional<BatchNormBlock> norm_;
};

struct RankTrial {
  std::string name;
  /// A policy's type, "maze" or "batch norm".
  std::string type;
  Json settings = Json::object();
  std::string optimizer = "adamw";
  Precision precision = Precision::kFp32;
  std::int64_t recomputed_stride = 0;
  bool has_lora = false;
};

TrainingData robot_for(const RankTrial& trial) {
  TrainingData data{.features = {{.name = kState, .shape = {3}}, {.name = kAction, .shape = {3}}},
                    .tasks = {"pick up the red cube"}};
  if (trial.type == "act" || trial.type == "diffusion") {
    data.features.push_back({.name = kEnvironmentState, .shape = {3}});
  } else {
    data.features.push_back(
        {.name = "observation.images.top", .dtype = "video", .shape = {16, 16, 3}});
  }
  for (const Feature& feature : data.features) {
    for (const char* name : {"mean", "min", "q01"})
      data.statistics[feature.name][name] = {-1, -1, -1};
    for (const char* name : {"std", "max", "q99"}) data.statistics[feature.name][name] = {1, 1, 1};
  }
  return data;
}

Batch samples_for(const PolicySpec& spec) {
  Batch batch{.task = {"pick up the red cube", "red", "the cube", "pick", "up the cube"}};
  for (const Feature& feature : spec.inputs) {
    Shape shape = feature.shape;
    if (spec.history_steps) shape.insert(shape.begin(), *spec.history_steps);
    shape.insert(shape.begin(), kGlobalBatch);
    const at::Tensor values = formula_values(feature.name, shape);
    batch.tensors[feature.name] = feature.is_camera() ? (values * 128 + 128).to(at::kByte) : values;
  }
  const std::int64_t rows = spec.training_actions ? spec.training_actions->size : spec.chunk_size;
  batch.tensors[kAction] = formula_values(kAction, {kGlobalBatch, rows, 3});
  return batch;
}

/// A trial's policy in training on this process's ranks.
class TrialRun {
 public:
  TrialRun(const RankTrial& trial, ParallelMode mode, const SpeedupOptions& speedups = {})
      : is_undivided_(world().size() == 1 && trial.type != "batch norm") {
    start_runtime(
        {.threads = 1, .precision = std::string(name_of(trial.precision)), .opt = speedups});
    build(trial, mode);
    policy->parameters().block_set().recompute_every(is_rank() ? trial.recomputed_stride : 0);
    const std::int64_t rows = samples.contains(kAction) ? samples.at(kAction).size(1) : kWidth;
    const at::Tensor valid = at::tensor({rows, rows / 4, rows - 1, rows / 2, rows / 4});
    samples.tensors[kActionIsPad] = at::arange(rows).ge(valid.unsqueeze(1));
    // This epsilon keeps Adam from magnifying the rounding of gradients that should be zero.
    learner.emplace(*policy,
                    Recipe{.optimizer = {.type = trial.optimizer,
                                         .lr = 0.01,
                                         .weight_decay = 0.1,
                                         .grad_clip_norm = 0.5,
                                         .eps = 1e-2},
                           .schedule = {.type = "none"}},
                    kRankSteps, 7);
  }

  /// Two passes, of 3 and 2 samples, so that shares are uneven and the third rank's last is empty.
  /// One process takes them at once, unless a batch norm would tell.
  StepFigures step() {
    const std::int64_t ranks = world().size();
    const BatchDivision division{kGlobalBatch, is_undivided_ ? kGlobalBatch : 4 - ranks, ranks};
    std::vector<Batch> batches;
    for (const auto& [offset, size] : division.shares(world().rank())) {
      batches.push_back(size > 0 ? samples.slice(offset, offset + size) : Batch());
    }
    return learner->step(batches);
  }

  /// The figures of some steps, the actions afterwards, and this rank's weights and moments.
  std::vector<Piece> train() {
    std::vector<double> figures;
    for (std::int64_t i = 0; i < kRankSteps; ++i) {
      const StepFigures step_figures = step();
      figures.push_back(step_figures.loss);
      figures.push_back(std::isfinite(step_figures.grad_norm) ? step_figures.grad_norm : -1);
      // Every rank then meets paths that it has not seen.
      std::ranges::rotate(samples.task, samples.task.begin() + 1);
    }
    std::vector<Piece> pieces = learner->sharding().pieces();
    std::ranges::copy(learner->optimizer().pieces(), std::back_inserter(pieces));
    pieces.push_back({.name = "figures", .values = at::tensor(figures)});
    // The second rank does not predict, and the third does so twice.
    learner->sharding().run_apart([&] {
      for (int i = 0; i < std::array{1, 0, 2}.at(world().rank()); ++i) {
        std::vector<Random> streams = sample_streams(0, "test", 0, 1);
        pieces.push_back(
            {.name = "actions", .values = policy->predict(samples.slice(0, 1), streams).flatten()});
      }
    });
    return pieces;
  }

  std::unique_ptr<Policy> policy;
  Batch samples;
  std::optional<Learner> learner;

 private:
  void build(const RankTrial& trial, ParallelMode mode) {
    const bool is_maze = trial.type == "maze" || trial.type == "batch norm";
    const ParallelOptions options{.mode = mode, .bucket_values = is_maze ? 200 : 50'000};
    if (is_maze) {
      policy = std::make_unique<MazePolicy>(trial.type == "batch norm");
      policy->parameters().place({.precision = trial.precision});
      Sharding::spread(policy->parameters(), options);
      policy->parameters().initialize(1, WeightUse::kTraining);
      samples = MazePolicy::samples();
      return;
    }
    PolicyOptions chosen{
        .type = trial.type, .size = "tiny", .device = "cpu", .settings = trial.settings};
    const TemporaryFolder base;
    if (trial.has_lora) {
      plan_policy(chosen, {}, robot_for(trial))
          ->build(PolicyUse::kTraining, 1)
          ->save(base.path(), base.path());
      chosen = {.path = base.path(), .device = "cpu", .peft = {.r = 3}};
    }
    const auto plan = plan_policy(chosen, {}, robot_for(trial));
    Sharding::spread(plan->parameters(), options);
    policy = plan->build(PolicyUse::kTraining, 1);
    samples = samples_for(policy->spec());
  }

  bool is_undivided_;
};

fs::path expected_path(const RankTrial& trial) { return shared_folder() / trial.name; }

void record_one_process(const RankTrial& trial) {
  TrialRun run(trial, ParallelMode::kDdp);
  NamedTensors expected;
  for (const Piece& piece : run.train()) expected[piece.name] = piece.values;
  write_safetensors(expected_path(trial), expected);
}

void expect_as_one_process(const RankTrial& trial, const std::vector<Piece>& pieces) {
  const NamedTensors expected = SafetensorsFile(expected_path(trial)).read_all();
  // A step moves a weight by up to 1e-2. In 16 bits, a last bit before rounding shows after it.
  const double tolerance = trial.precision == Precision::kFp32 ? 1e-5 : 1e-3;
  const at::Tensor missing = at::zeros(1, at::kDouble);
  for (const Piece& piece : pieces) {
    const at::Tensor& whole = expected.at(piece.name);
    const std::int64_t held = piece.values.numel();
    EXPECT_TRUE(close(piece.values.to(whole.scalar_type()), whole.narrow(0, piece.begin, held),
                      tolerance, 10 * tolerance))
        << piece.name;
    const bool counts_all = piece.is_replicated || world().is_leader();
    missing.add_((counts_all ? whole.numel() : 0) - held);
  }
  world().all_reduce(missing).wait();
  EXPECT_EQ(missing.item<double>(), 0);
}

void expect_same_bits(const std::vector<Piece>& first, const std::vector<Piece>& second) {
  ASSERT_EQ(first.size(), second.size());
  for (std::size_t i = 0; i < first.size(); ++i) {
    EXPECT_TRUE(first[i].values.equal(second[i].values)) << first[i].name;
  }
}

void expect_equal_replicas(const std::vector<Piece>& pieces) {
  std::vector<at::Tensor> replicas;
  for (const Piece& piece : pieces) {
    if (piece.is_replicated && piece.name != "actions") replicas.push_back(piece.values);
  }
  const at::Tensor own = at::cat(replicas);
  const at::Tensor leaders = own.clone();
  world().broadcast(leaders, 0).wait();
  EXPECT_TRUE(own.equal(leaders));
}

class Ranks : public ::testing::Test {
 protected:
  void TearDown() override { start_runtime({.threads = 1, .precision = "fp32"}); }

  CapturedLog log_;
};

void expect_agreement(const std::vector<RankTrial>& trials, bool repeats) {
  for (const RankTrial& trial : trials) {
    for (const ParallelMode mode : kModes) {
      SCOPED_TRACE(fmt::format("{} under {} on {}", trial.name, name_of(mode), world().size()));
      const std::vector<Piece> pieces = TrialRun(trial, mode).train();
      expect_as_one_process(trial, pieces);
      expect_equal_replicas(pieces);
      if (repeats) expect_same_bits(TrialRun(trial, mode).train(), pieces);
    }
  }
}

TEST_F(Ranks, OnDifferentPathsEqualOneProcessAndRepeatTheirBits) {
  const std::vector<RankTrial> trials{
      {.name = "plain", .type = "maze"},
      {.name = "muon", .type = "maze", .optimizer = "muon", .recomputed_stride = 1},
      {.name = "bf16", .type = "maze", .precision = Precision::kBf16},
      {.name = "fp16", .type = "maze", .precision = Precision::kFp16, .recomputed_stride = 2},
      {.name = "batch norm", .type = "batch norm", .recomputed_stride = 2}};
  if (!is_rank()) {
    for (const RankTrial& trial : trials) record_one_process(trial);
    expect_agreement(trials, /*repeats=*/true);
  }
  if (!runs_as_rank(2) && !runs_as_rank(3)) return;
  expect_agreement(trials, /*repeats=*/true);
  SpeedupOptions unhurried;
  unhurried[Speedup::kOverlapReduce] = unhurried[Speedup::kPrefetchWeights] = false;
  for (const ParallelMode mode : kModes) {
    expect_same_bits(TrialRun(trials.back(), mode, unhurried).train(),
                     TrialRun(trials.back(), mode).train());
  }
}

TEST_F(Ranks, EveryPolicyEqualsOneProcess) {
  const std::vector<RankTrial> trials{
      {.name = "pi05", .type = "pi05", .recomputed_stride = 2},
      {.name = "lora", .type = "pi05", .precision = Precision::kBf16, .has_lora = true},
      {.name = "smolvla",
       .type = "smolvla",
       .settings = {{"load_vlm_weights", false}, {"freeze_vision_encoder", true}}},
      {.name = "act",
       .type = "act",
       .settings = {{"dropout", 0.1}, {"dim_model", 32}, {"dim_feedforward", 48}},
       .optimizer = "muon",
       .recomputed_stride = 1},
      {.name = "diffusion",
       .type = "diffusion",
       .settings = {{"do_mask_loss_for_padding", true}, {"num_inference_steps", 2}}}};
  if (!is_rank()) {
    for (const RankTrial& trial : trials) record_one_process(trial);
  }
  if (runs_as_rank(3)) expect_agreement(trials, /*repeats=*/false);
}

// A sample on each rank. PyTorch's DistributedDataParallel is held to the same figures in
// tools/conformance/test_parallel.py.
void expect_lerobots_steps(ParallelMode mode) {
  const TinyCheckpoint checkpoint;
  const auto plan = plan_policy({.path = checkpoint.path()}, {});
  Sharding::spread(plan->parameters(), {.mode = mode});
  const auto policy = plan->build(PolicyUse::kTraining, 0);
  const at::Tensor expected = reference_results().read("loss_norm_lr");
  Learner learner(*policy, Recipe::from_preset(policy->training_preset()), expected.size(0), 0);
  const Batch own = reference_inputs().slice(world().rank(), world().rank() + 1);
  for (const at::Tensor& figures : expected.unbind()) {
    const auto [loss, norm, lr] = learner.step({&own, 1});
    EXPECT_TRUE(close(at::tensor({loss, norm, lr}), figures, 0, 2e-5)) << name_of(mode);
  }
}

TEST_F(Ranks, TakeLeRobotsSteps) {
  if (runs_as_rank(3)) std::ranges::for_each(kModes, expect_lerobots_steps);
}

void expect_all_to_stop_unchanged(ParallelMode mode) {
  TrialRun run({.type = "maze"}, mode);
  run.step();
  std::vector<Piece> before = run.learner->sharding().pieces();
  for (Piece& piece : before) piece.values = piece.values.clone();
  run.samples.at("safe")[2] = 0;
  EXPECT_TRUE(fails_with([&] { run.step(); }, {"NaN or infinity at step 2"}));
  expect_same_bits(run.learner->sharding().pieces(), before);
}

void expect_all_to_skip_an_overflow(ParallelMode mode) {
  TrialRun run({.type = "maze", .precision = Precision::kFp16}, mode);
  run.learner->loss_scale()->value().fill_(64);
  const at::Tensor weights = run.learner->sharding().pieces().front().values;
  const at::Tensor before = weights.clone();
  run.samples.at("safe")[2] = 0;
  EXPECT_FALSE(std::isfinite(run.step().grad_norm));
  EXPECT_TRUE(weights.equal(before));
  EXPECT_EQ(run.learner->loss_scale()->value().item<double>(), 32);
  run.samples.at("safe")[2] = 1;
  EXPECT_TRUE(std::isfinite(run.step().grad_norm));
  for (const auto& [name, count] : run.learner->optimizer().step_counts()) EXPECT_EQ(count, 1);
}

// Under ddp a gradient travels once a step, and under fsdp once a pass.
void expect_least_traffic() {
  const auto traffic_of_a_step = [](const std::string& type, ParallelMode mode) {
    TrialRun run({.type = type}, mode);
    std::ranges::fill(run.samples.task, "0123");
    run.samples = run.samples.slice(0, 1);
    const std::vector<Batch> passes(3, run.samples);
    run.learner->step(passes);
    const Traffic before = world().traffic();
    run.learner->step(passes);
    const Traffic after = world().traffic();
    const HeldBytes held =
        held_bytes(run.policy->parameters(), {.mode = mode, .bucket_values = 200}, world().size());
    return std::pair{
        held,
        Traffic{.all_reduce_bytes = after.all_reduce_bytes - before.all_reduce_bytes,
                .reduce_scatter_bytes = after.reduce_scatter_bytes - before.reduce_scatter_bytes}};
  };
  const std::int64_t loss_and_norm = 2 * sizeof(double);
  const auto [whole, of_ddp] = traffic_of_a_step("maze", ParallelMode::kDdp);
  EXPECT_EQ(of_ddp.all_reduce_bytes, whole.gradients + loss_and_norm);
  const auto [part, of_fsdp] = traffic_of_a_step("maze", ParallelMode::kFsdp);
  EXPECT_EQ(of_fsdp.reduce_scatter_bytes, 3 * part.gradients * world().size());
}

TEST_F(Ranks, AgreeOnBadGradientsAndBadWeightsAndSendNothingTwice) {
  if (!runs_as_rank(2)) return;
  for (const ParallelMode mode : kModes) {
    SCOPED_TRACE(name_of(mode));
    expect_all_to_stop_unchanged(mode);
    expect_all_to_skip_an_overflow(mode);
  }
  expect_least_traffic();

  MazePolicy other(/*has_batch_norm=*/false);
  other.parameters().initialize(world().rank(), WeightUse::kTraining);
  EXPECT_TRUE(fails_with([&] { Sharding::of(other.parameters()); },
                         {"Rank 1 has other weights", "blocks.0.gate.weight"}));
}

TEST_F(Ranks, UnderFsdpHoldNoWholeWeightBetweenItsUses) {
  TrialRun run({.type = "maze", .precision = Precision::kBf16}, ParallelMode::kFsdp);
  const std::deque<Parameter>& all = run.policy->parameters().all();
  std::vector<at::Tensor> seen;
  for (const Parameter& parameter : all) {
    if (parameter.hidden) seen.push_back(parameter.use([](const at::Tensor& w) { return w; }));
  }
  const auto count_whole = [&] {
    return std::ranges::count_if(seen,
                                 [](const at::Tensor& w) { return w.storage().nbytes() > 0; });
  };
  ASSERT_EQ(seen.size(), 12);
  EXPECT_EQ(seen[0].scalar_type(), at::kFloat);
  EXPECT_EQ(seen[3].scalar_type(), at::kBFloat16);
  std::vector<Random> streams = sample_streams(0, "test", 0, kGlobalBatch);
  run.learner->sharding().run_pass(
      [&] {
        at::Tensor loss = run.policy->loss(run.samples, streams);
        EXPECT_EQ(count_whole(), 3);
        return loss;
      },
      /*is_last=*/true);
  EXPECT_EQ(count_whole(), 0);
  EXPECT_TRUE(fails_with([&] { static_cast<void>(run.policy->parameters().values()); }, {"fsdp"}));
}

}  // namespace
}  // namespace sinew::test
