// Saving, keeping and averaging, on one process and on real ranks.

#include "train/checkpoints.h"

#include <ATen/ATen.h>
#include <sys/resource.h>

#include <csignal>
#include <latch>

#include "layers/block.h"
#include "layers/linear.h"
#include "parallel/division.h"
#include "parallel/world.h"
#include "policies/inputs.h"
#include "support/ranks.h"
#include "train/file_parts.h"
#include "train/loop.h"
#include "train/weight_average.h"

namespace sinew::test {
namespace {

using Names = std::vector<std::string>;

constexpr const char* kWeightsFile = "pretrained_model/model.safetensors";
constexpr const char* kAveragesFile = "pretrained_model_ema/model.safetensors";
constexpr const char* kMomentsFile = "training_state/optimizer_state.safetensors";
constexpr std::array kTensorFiles{kWeightsFile, kAveragesFile, kMomentsFile};

Names entries_of(const fs::path& folder) {
  Names names;
  for (const auto& entry : fs::directory_iterator(folder)) {
    names.push_back(entry.path().filename().string());
    if (entry.is_symlink()) names.back() += ">" + fs::read_symlink(entry.path()).string();
  }
  std::ranges::sort(names);
  return names;
}

struct ChainLink : NamedBlock {
  explicit ChainLink(const Scope& scope) : NamedBlock(scope), layer(scope, 7, 7, {.bias = true}) {}
  [[nodiscard]] at::Tensor forward(const at::Tensor& x) const { return layer(x).tanh(); }

  Linear layer;
};

/// Its file has all that a policy's can: an alias, zeros, a buffer that the forward pass changes,
/// and frozen tensors of which bfloat16 holds one whole, and the other but for its last value.
class ChainPolicy final : public Policy {
 public:
  ChainPolicy(ParallelMode mode, const fs::path& weights)
      : links_(make_blocks(Scope(parameters_) / "links", 4,
                           [](const Scope& scope, std::int64_t) { return ChainLink(scope); })),
        passes_(&Scope(parameters_).declare_buffer("passes", {}, constant(0))) {
    parameters_.freeze("links.1.");
    parameters_.freeze("links.2.");
    for (Parameter& parameter : parameters_.all()) {
      if (parameter.trainable || parameter.shape.size() != 2) continue;
      parameter.initializer = [&parameter](const at::Tensor& values, Random& /*random*/) {
        values.copy_(at::eye(7) + 0.125);
        if (parameter.name == "links.2.weight") values[6][6] = 1.001;
      };
    }
    Sharding::spread(parameters_, {.mode = mode});
    if (weights.empty()) {
      parameters_.initialize(0, WeightUse::kTraining);
      return;
    }
    const SafetensorsFile file(weights);
    parameters_.load([&](const Parameter& parameter,
                         const at::Tensor& values) { file.read_into(parameter.name, values); },
                     WeightUse::kTraining);
  }

  at::Tensor loss(const Batch& batch, std::span<Random> streams) override {
    if (at::GradMode::is_enabled()) passes_->value.add_(1);
    const at::Tensor inputs = normal_draws(streams, {7});
    at::Tensor x = inputs;
    for (const ChainLink& link : links_) x = run_block(link, x);
    return (x - inputs.flip(1)).square().mean() * batch.at("gain").mean();
  }

  [[nodiscard]] WeightFile weight_file() const override {
    WeightFile file = WeightFile::of(parameters_);
    for (auto& [name, tensor] : file.tensors) tensor.may_narrow = name.starts_with("links.1.w");
    file.tensors["links.2.weight"].may_narrow = true;
    file.tensors["alias"] = file.tensors.at("links.0.weight");
    file.tensors["zeros"] = {.shape = {3, 5}};
    return file;
  }

  void save_settings(const fs::path& folder, const fs::path& /*final_folder*/) const override {
    write_file(folder / "config.json", "{}");
    write_file(folder / "tokenizer/words", "pick place");
  }

  at::Tensor predict(const Batch& /*batch*/, std::span<Random> /*streams*/) override { return {}; }
  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }
  ParameterSet& parameters() override { return parameters_; }
  [[nodiscard]] TrainingPreset training_preset() const override { return {}; }

 private:
  PolicySpec spec_;
  ParameterSet parameters_;
  std::vector<ChainLink> links_;
  const Parameter* passes_;
};

/// Gives step n the `eval_loss` at index n - 1, where there is one.
struct Scores final : Hook {
  explicit Scores(std::vector<double> all) : losses(std::move(all)) {}
  void after_step(StepReport& report) override {
    if (report.step <= std::ssize(losses))
      report.measurements["eval_loss"] = losses[report.step - 1];
  }

  std::vector<double> losses;
};

struct ChainPlan {
  fs::path output_dir;
  std::int64_t steps = 4;
  std::int64_t period = 2;
  fs::path resumed;
  ParallelMode mode = ParallelMode::kDdp;
  std::int64_t keep_last = 0;
  bool saves_improvements = false;
  std::vector<double> losses;
  EmaOptions ema;
};

struct ChainRun {
  explicit ChainRun(ChainPlan planned)
      : plan(std::move(planned)),
        policy(plan.mode, plan.resumed.empty() ? "" : plan.resumed / kWeightsFile),
        learner(policy, {.optimizer = {.lr = 0.05, .eps = 1e-3}, .schedule = {.type = "none"}},
                plan.steps, 0),
        average(learner, plan.ema) {
    if (plan.resumed.empty()) return;
    check_checkpoint_contents(plan.resumed);
    learner.load_state(plan.resumed / kStateFolder);
    average.load(plan.resumed);
  }

  static Batch batch(double gain = 1) {
    const BatchDivision division{.global_size = 5, .batch_size = 5, .ranks = world().size()};
    const std::int64_t size = division.shares(world().rank()).front().size;
    return {{{"gain", at::full(size, gain)}}, Names(size)};
  }

  void train() {
    hooks.push_back(std::make_unique<Scores>(plan.losses));
    hooks.push_back(std::make_unique<Checkpointer>(
        learner, Checkpointer::Settings{.output_dir = plan.output_dir,
                                        .period = plan.period,
                                        .write_options = [](const fs::path&) {},
                                        .series = {.resumed_checkpoint = plan.resumed,
                                                   .keep_last = plan.keep_last,
                                                   .metric = "eval_loss"},
                                        .saves_improvements = plan.saves_improvements,
                                        .average = &average}));
    run_training(learner, [] { return batch(); }, 1, hooks);
  }

  ChainPlan plan;
  ChainPolicy policy;
  Learner learner;
  WeightAverage average;
  std::vector<std::unique_ptr<Hook>> hooks;
};

void expect_same_tensors(const fs::path& actual, const fs::path& expected, double tolerance) {
  for (const char* name : kTensorFiles) {
    const NamedTensors ours = SafetensorsFile(actual / name).read_all();
    const NamedTensors theirs = SafetensorsFile(expected / name).read_all();
    ASSERT_EQ(ours.size(), theirs.size());
    for (const auto& [key, values] : theirs) {
      EXPECT_EQ(ours.at(key).scalar_type(), values.scalar_type()) << key;
      EXPECT_TRUE(close(ours.at(key), values, tolerance)) << actual / name << ": " << key;
    }
  }
}

class Checkpoints : public ::testing::Test {
 protected:
  [[nodiscard]] fs::path saved(std::string_view name) const { return run_ / "checkpoints" / name; }

  fs::path run_ = shared_folder() / "run";
  CapturedLog log_;
};

TEST(Checksum, AddsUpOverAnyDivisionAndNoticesEveryChange) {
  Random random(0, "checksum");
  for (int trial = 0; trial < 200; ++trial) {
    std::string bytes(1 + random.below(300), 0);
    for (char& byte : bytes) byte = static_cast<char>(random.bits());
    const std::int64_t offset = random.below(std::int64_t{1} << 36);
    const std::uint64_t whole = checksum_of(bytes, offset);
    const std::int64_t cut = random.below(std::ssize(bytes));
    EXPECT_EQ(
        checksum_of(bytes.substr(0, cut), offset) + checksum_of(bytes.substr(cut), offset + cut),
        whole);
    EXPECT_NE(checksum_of(bytes + "x", offset + 4), checksum_of(bytes + "x", offset));
    bytes[cut] = static_cast<char>(bytes[cut] + 1 + random.below(255));
    EXPECT_NE(checksum_of(bytes, offset), whole);
  }
}

TEST_F(Checkpoints, AreTheFilesThatOneProcessWritesAtOnce) {
  ChainRun run({.output_dir = run_});
  run.train();
  const fs::path direct = shared_folder() / "direct";
  run.policy.save(direct / kPolicyFolder, direct);
  run.learner.save_state(direct / kStateFolder);
  run.average.swap();
  run.policy.save(direct / kAveragedPolicyFolder, direct);
  for (const char* name : kTensorFiles) {
    EXPECT_TRUE(read_file(saved("last") / name) == read_file(direct / name)) << name;
  }
  EXPECT_FALSE(read_file(direct / kWeightsFile) == read_file(direct / kAveragesFile));
  const SafetensorsFile file(saved("000002") / kWeightsFile);
  EXPECT_EQ(file.read("passes").item<float>(), 2);
  EXPECT_EQ(file.entries().at("links.1.weight").dtype, at::kBFloat16);
  EXPECT_EQ(file.entries().at("links.2.weight").dtype, at::kFloat);

  ChainRun({.output_dir = shared_folder() / "again", .resumed = saved("000002")}).train();
  expect_same_tensors(shared_folder() / "again/checkpoints/last", saved("last"), 0);
}

TEST_F(Checkpoints, ReleaseTheirTensorsEarlyAndAppearOnlyWhenComplete) {
  // More than one part.
  const at::Tensor values = at::arange(2'500'001, at::kFloat);
  const at::Tensor expected = values.clone();
  std::latch may_commit(1);
  CheckpointWriter writer(run_);
  writer.start({.name = "one",
                .files = {{.path = "file", .tensors = {{{"x", {values.numel()}, 0, values}}}}},
                .add_small_files = [](const fs::path&) {},
                .commit =
                    [&](AtomicFolder& folder, const FileSums&) {
                      may_commit.wait();
                      folder.commit();
                    }});
  writer.release_tensors();
  values.neg_();
  EXPECT_FALSE(fs::exists(run_ / "one"));
  may_commit.count_down();
  writer.finish();
  EXPECT_TRUE(SafetensorsFile(run_ / "one/file").read("x").equal(expected));
  EXPECT_EQ(entries_of(run_), Names{"one"});
}

TEST_F(Checkpoints, ThatAreIncompleteOrMixedAreRefused) {
  ChainRun({.output_dir = run_}).train();
  const auto check = [&] {
    check_checkpoint_files(saved("000004"));
    check_checkpoint_contents(saved("000004"));
  };
  for (const char* name : {kWeightsFile, kAveragesFile, kMomentsFile}) {
    const fs::path path = saved("000004") / name;
    const std::string whole = read_file(path);
    fs::remove(path);
    EXPECT_TRUE(fails_with(check, {"000004", name, "is missing"}));
    write_file(path, whole.substr(0, whole.size() - 1), Durability::kProcess);
    EXPECT_TRUE(fails_with(check, {name, "truncated"}));
    write_file(path, read_file(saved("000002") / name), Durability::kProcess);
    EXPECT_TRUE(fails_with(check, {name, "another run or step"}));
    // What one rank's bytes would be had they never arrived.
    write_file(path, std::string(whole).replace(whole.size() - 60, 40, 40, 0),
               Durability::kProcess);
    EXPECT_TRUE(fails_with(check, {name, "damaged"}));
    write_file(path, whole, Durability::kProcess);
    check();
  }
  const char* position = "training_state/training_step.json";
  write_file(saved("000004") / position, read_file(saved("000002") / position));
  EXPECT_TRUE(fails_with(check, {position, "from step 2"}));
  fs::remove(saved("000004") / "pretrained_model/config.json");
  EXPECT_TRUE(fails_with(check, {"config.json is missing"}));
  fs::remove_all(saved("000004"));
  EXPECT_EQ(last_checkpoint(run_), saved("000002"));
}

TEST_F(Checkpoints, TheLastAndTheBestAreKeptAndNothingOfAnothersIsDeleted) {
  write_file(saved("000000") / "lerobots", "");
  ChainPlan plan{.output_dir = run_, .period = 1, .keep_last = 2, .losses = {3, 1, 2, 4, 5, 6, 0}};
  ChainRun(plan).train();
  fs::copy(saved("000003"), saved("000003_mine"), fs::copy_options::recursive);
  plan.steps = 6;
  plan.resumed = saved("000004");
  ChainRun(plan).train();
  EXPECT_EQ(entries_of(saved("")), (Names{"000000", "000002", "000003_mine", "000005", "000006",
                                          "best>000002", "last>000006"}));
  plan.steps = 7;
  plan.resumed = saved("000006");
  ChainRun(plan).train();
  EXPECT_EQ(entries_of(saved("")),
            (Names{"000000", "000003_mine", "000006", "000007", "best>000007", "last>000007"}));
}

TEST_F(Checkpoints, OfAnAbandonedAttemptAreNeitherChosenNorDeleted) {
  ChainRun({.output_dir = run_, .steps = 8, .losses = {9, 5, 9, 6, 9, 1, 9, 2}}).train();
  const CheckpointSeries went_back(run_,
                                   {.resumed_checkpoint = saved("000002"), .metric = "eval_loss"});
  EXPECT_EQ(fs::read_symlink(saved("last")), "000002");
  EXPECT_EQ(fs::read_symlink(saved("best")), "000002");
  ChainRun({.output_dir = run_,
            .steps = 5,
            .period = 3,
            .resumed = saved("000002"),
            .keep_last = 1,
            .losses = {9, 9, 4, 9, 7}})
      .train();
  EXPECT_EQ(entries_of(saved("")), (Names{"000003", "000004", "000005", "000006", "000008",
                                          "best>000003", "last>000005"}));
  // A copy that has lost its links, and a kill between a checkpoint's rename and its link's.
  fs::remove(saved("last"));
  EXPECT_EQ(last_checkpoint(run_), saved("000005"));
  replace_symlink(saved("last"), "000003");
  replace_symlink(saved("000005") / ".last", "000005");
  EXPECT_EQ(last_checkpoint(run_), saved("000005"));
}

TEST_F(Checkpoints, AnImprovementBetweenThemStaysOnlyWhileItIsTheBest) {
  ChainRun({.output_dir = run_,
            .steps = 7,
            .period = 4,
            .saves_improvements = true,
            .losses = {5, 4, 6, 7, 3, 8, 9}})
      .train();
  EXPECT_EQ(entries_of(saved("")),
            (Names{"000004", "000005", "000007", "best>000005", "last>000007"}));
}

TEST_F(Checkpoints, OneThatIsUnderWayOutlivesAFailingStep) {
  {
    ChainRun run({.output_dir = run_, .steps = 9});
    Checkpointer saver(run.learner,
                       {.output_dir = run_, .period = 1, .write_options = [](const fs::path&) {}});
    run.learner.step(std::array{ChainRun::batch()});
    StepReport report{.step = 1};
    saver.after_step(report);
    EXPECT_TRUE(fails_with([&] { run.learner.step(std::array{ChainRun::batch(NAN)}); }, {"NaN"}));
  }
  EXPECT_EQ(entries_of(saved("")), (Names{"000001", "last>000001"}));
}

constexpr std::array kEveryMode{ParallelMode::kDdp, ParallelMode::kZero2, ParallelMode::kFsdp};

fs::path run_of(std::string_view kind, ParallelMode mode) {
  return shared_folder() / fmt::format("{}_{}", kind, static_cast<int>(mode));
}

/// One relative path is another folder for each rank, as on nodes with disks of their own.
void move_to_own_disk() {
  const fs::path disk = shared_folder() / fmt::format("disk{}", std::min(world().rank(), 1));
  make_folder(disk);
  fs::current_path(disk);
}

void fill_the_disk_of_one_rank(const fs::path& run) {
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  ChainRun chain({.output_dir = run,
                  .steps = 9,
                  .resumed = run / "checkpoints/000002",
                  .mode = ParallelMode::kZero2,
                  .keep_last = 1});
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit full{.rlim_cur = world().rank() == 1 ? 100 : usual.rlim_cur,
                    .rlim_max = usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &full);
  const auto failure =
      fails_with([&] { chain.train(); }, {"000004 was not saved", "rank 1", "full"});
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_TRUE(failure);
}

TEST_F(Checkpoints, ThreeRanksGoOnFromWhatTwoSavedInAnyModeAndOnAnyDisks) {
  if (runs_as_rank(2)) {
    move_to_own_disk();
    for (const ParallelMode mode : kEveryMode) {
      ChainRun({.output_dir = run_of("shared", mode), .steps = 2, .mode = mode}).train();
      ChainRun({.output_dir = run_of("own", mode).filename(), .steps = 2, .mode = mode}).train();
    }
    fill_the_disk_of_one_rank(run_of("shared", ParallelMode::kDdp));
  }
  if (runs_as_rank(3)) {
    move_to_own_disk();
    for (std::size_t i = 0; i < kEveryMode.size(); ++i) {
      for (const fs::path& run :
           {run_of("shared", kEveryMode[i]), run_of("own", kEveryMode[i]).filename()}) {
        const auto checkpoint = share_checkpoint(run / "checkpoints/000002", run);
        EXPECT_EQ(checkpoint->parent_path().filename() != "checkpoints",
                  run.is_relative() && !world().is_leader());
        ChainRun({.output_dir = run, .resumed = *checkpoint, .mode = kEveryMode[(i + 1) % 3]})
            .train();
      }
    }
  }
  if (is_rank()) return;
  ChainRun({.output_dir = run_}).train();
  for (const ParallelMode mode : kEveryMode) {
    const fs::path shared = run_of("shared", mode) / "checkpoints";
    const fs::path own = run_of("own", mode).filename();
    EXPECT_EQ(entries_of(shared), (Names{"000002", "000004", "last>000004"}));
    EXPECT_EQ(entries_of(shared_folder() / "disk1" / own), Names{"checkpoints"});
    for (const char* step : {"000002", "000004"}) {
      check_checkpoint_files(shared / step);
      check_checkpoint_contents(shared / step);
      expect_same_tensors(shared / step, saved(step), 2e-5);
      expect_same_tensors(shared_folder() / "disk0" / own / "checkpoints" / step, shared / step, 0);
    }
  }
}

TEST(WeightAverage, FollowsDiffusersAndLeavesOutSkippedSteps) {
  const Json cases = read_json(fixture("ema.json"));
  ASSERT_EQ(cases.size(), 4);
  for (const Json& reference : cases) {
    EmaOptions ema;
    Options options;
    ema.describe(options);
    options.apply(reference["flags"], "flags");
    ChainPolicy policy(ParallelMode::kDdp, {});
    Learner learner(policy, {.schedule = {.type = "none"}}, 99, 0);
    const Parameter& parameter = policy.parameters().all().front();
    double weight = 0;
    learner.after_update([&](const at::Tensor&) { parameter.value.detach().fill_(weight); });
    const WeightAverage average(learner, ema);
    for (std::size_t update = 1; update <= reference["averages"].size(); ++update) {
      weight = -1e6;
      EXPECT_TRUE(fails_with([&] { learner.step(std::array{ChainRun::batch(NAN)}); }, {"NaN"}));
      weight = static_cast<double>(update * update);
      parameter.value.detach().zero_();
      learner.step(std::array{ChainRun::batch()});
      const at::Tensor values = average.piece(parameter).values;
      EXPECT_TRUE(close(
          values, at::full_like(values, reference["averages"][update - 1].get<double>()), 0, 1e-6))
          << reference["flags"] << " " << update;
    }
  }
}

TEST(WeightAverage, IsWhatAHookSeesAndTrainingDoesNot) {
  struct Reader final : Hook {
    explicit Reader(const Parameter& read) : parameter(&read) {}
    void after_step(StepReport& report) override {
      report.measurements["sum/first"] = parameter->value.sum().item<double>();
    }
    const Parameter* parameter;
  };
  ChainRun run({.ema = {.decay = 0.9}});
  for (int i = 0; i < 3; ++i) run.learner.step(std::array{ChainRun::batch()});
  const Parameter& parameter = run.policy.parameters().all().front();
  const at::Tensor before = parameter.value.detach().clone();
  StepReport report;
  run.average.apply_to(std::make_unique<Reader>(parameter), "_ema")->after_step(report);
  const double seen = report.measurements.at("sum_ema/first");
  EXPECT_NEAR(seen, run.average.piece(parameter).values.sum().item<double>(), 1e-5);
  EXPECT_GT(std::abs(seen - before.sum().item<double>()), 1e-3);
  EXPECT_TRUE(parameter.value.equal(before));
}

}  // namespace
}  // namespace sinew::test
