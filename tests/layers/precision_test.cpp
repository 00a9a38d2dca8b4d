#include "layers/precision.h"

#include <ATen/ATen.h>

#include "device/runtime.h"
#include "kernels/matmul.h"
#include "layers/linear.h"
#include "support/support.h"

namespace sinew::test {
namespace {

constexpr std::int64_t kWidth = 256;
constexpr std::int64_t kRows = 500;

/// One of each kind of parameter.
struct SmallModel {
  explicit SmallModel(const Placement& placement = {}, std::int64_t width = kWidth)
      : table(&Scope(set).declare_lookup("table", {kRows, width}, spread(1))),
        count(&Scope(set).declare_buffer("count", {}, constant(7))),
        joined({{Scope(set) / "a", width}, {Scope(set) / "b", width}}, {width},
               {.bias = true, .bias_initializer = spread(1)}),
        sensitive(Scope(set) / "sensitive", width, 8, {.sensitive = true}) {
    set.place(placement);
  }

  [[nodiscard]] const at::Tensor& value(std::string_view name) const {
    return std::ranges::find(set.all(), name, &Parameter::name)->value;
  }

  ParameterSet set;
  Parameter* table;
  Parameter* count;
  Linear joined;
  Linear sensitive;
};

at::Tensor some_tokens() { return at::linspace(-40, 50, 5 * kWidth).sin().view({5, kWidth}); }

double error_of(const at::Tensor& actual, const at::Tensor& expected) {
  return ((actual - expected).norm() / expected.norm()).item<double>();
}

TEST(Precision, ReachesEveryLinearButTheSensitiveOnes) {
  SmallModel exact;
  exact.set.initialize(0, WeightUse::kInference);
  const at::Tensor x = some_tokens();
  for (const bool is_tuned : {true, false}) {
    const ScopedSpeedups speedups({.all = is_tuned});
    for (const auto& [precision, expected] : {std::pair(Precision::kBf16, 1.3e-3),
                                              {Precision::kFp16, 1.6e-4},
                                              {Precision::kInt8, 7e-3},
                                              {Precision::kInt8Weights, 3e-3}}) {
      SCOPED_TRACE(name_of(precision));
      SmallModel model({.precision = precision});
      model.set.initialize(0, WeightUse::kInference);
      const double error = error_of(at::cat(model.joined.separately(x), 1), exact.joined(x));
      EXPECT_GT(error, expected / 2);
      EXPECT_LT(error, expected * 2);
      EXPECT_LT(error_of(model.sensitive(x), exact.sensitive(x)), 1e-5);
    }
  }
}

TEST(Precision, TrainsFloat32WeightsWithTheProductsOfInference) {
  SmallModel packed({.precision = Precision::kBf16});
  SmallModel trained({.precision = Precision::kBf16});
  SmallModel exact;
  packed.set.initialize(0, WeightUse::kInference);
  trained.set.initialize(0, WeightUse::kTraining);
  exact.set.initialize(0, WeightUse::kTraining);
  const at::Tensor x = some_tokens();
  EXPECT_LT(error_of(trained.joined(x), packed.joined(x)), 1e-5);
  EXPECT_TRUE(trained.value("b.weight").equal(exact.value("b.weight")));
  trained.joined(x).square().sum().backward();
  exact.joined(x).square().sum().backward();
  const double error = error_of(trained.value("b.weight").grad(), exact.value("b.weight").grad());
  EXPECT_GT(error, 1e-4);
  EXPECT_LT(error, 1e-2);
}

TEST(Precision, RoundsAFrozenWeightOnceUnlessItIsChanged) {
  SmallModel model({.precision = Precision::kBf16});
  model.set.freeze("");
  model.set.initialize(0, WeightUse::kTraining);
  const at::Tensor x = some_tokens().requires_grad_();
  const at::Tensor before = model.joined(x);
  before.sum().backward();
  EXPECT_GT(x.grad().norm().item<double>(), 1);
  // A write behind LibTorch's back shows that the weight is not read again.
  model.value("a.weight").data_ptr<float>()[1] += 100;
  EXPECT_TRUE(model.joined(x).equal(before));
  model.value("b.weight").add_(0);
  EXPECT_GT(error_of(model.joined(x), before), 0.1);
}

TEST(Precision, KeepsWhatIsStoredInBf16AndComputesTheSame) {
  const auto load = [](SmallModel& model, at::ScalarType stored) {
    for (Parameter& parameter : model.set.all()) parameter.stored_type = stored;
    model.set.load(
        [](const Parameter& parameter, const at::Tensor& destination) {
          const at::Tensor values = at::arange(parameter.size()).sin().to(at::kBFloat16);
          destination.copy_(values.view(parameter.shape));
        },
        WeightUse::kInference);
  };
  SmallModel compact;
  SmallModel wide;
  load(compact, at::kBFloat16);
  load(wide, at::kFloat);
  EXPECT_EQ(compact.table->value.scalar_type(), at::kBFloat16);
  EXPECT_TRUE(compact.table->value.to(at::kFloat).equal(wide.table->value));
  EXPECT_TRUE(compact.joined(some_tokens()).equal(wide.joined(some_tokens())));
  EXPECT_LT(compact.set.bytes_needed(WeightUse::kInference),
            0.51 * static_cast<double>(wide.set.bytes_needed(WeightUse::kInference)));
}

TEST(Precision, DecidesTheMemoryThatIsNeeded) {
  const auto needed = [](Precision precision, WeightUse use) {
    return SmallModel({.precision = precision}).set.bytes_needed(use);
  };
  const std::int64_t reducible = 2 * kWidth * kWidth;
  const std::int64_t table = 2 * kRows * kWidth;
  const std::int64_t all = needed(Precision::kFp32, WeightUse::kInference);
  EXPECT_EQ(all, 4 * (reducible + ((kRows + 2 + 8) * kWidth) + 1));
  EXPECT_EQ(needed(Precision::kBf16, WeightUse::kInference), all - (2 * reducible) - table);
  EXPECT_EQ(needed(Precision::kInt8, WeightUse::kInference), all - (reducible * 23 / 8) - table);
  EXPECT_EQ(needed(Precision::kInt8Weights, WeightUse::kInference),
            all - (reducible * 383 / 128) - table);
  EXPECT_EQ(needed(Precision::kBf16, WeightUse::kTraining), (4 * all) - 12);
}

TEST(Precision, LoadsOntoAnotherDevice) {
  for (const WeightUse use : {WeightUse::kInference, WeightUse::kTraining}) {
    SmallModel model({.device = at::kMeta, .precision = Precision::kBf16});
    model.set.initialize(0, use);
    for (const Parameter& parameter : model.set.all()) {
      const bool is_reduced = use == WeightUse::kInference && parameter.name != "count" &&
                              !parameter.name.starts_with("sensitive");
      EXPECT_TRUE(parameter.value.is_meta()) << parameter.name;
      EXPECT_EQ(parameter.value.sizes(), parameter.shape);
      EXPECT_EQ(parameter.value.scalar_type(), is_reduced ? at::kBFloat16 : at::kFloat);
    }
    const at::Tensor y = model.joined(some_tokens().to(at::kMeta));
    EXPECT_EQ(y.scalar_type(), at::kBFloat16);
    EXPECT_EQ(model.sensitive(y.narrow(1, 0, kWidth)).scalar_type(), at::kFloat);
  }
}

const Arithmetic kOldCpu{.device = "this CPU"};
const Arithmetic kNewCpu{.device = "this CPU", .has_bf16 = true};
const Arithmetic kOldCard{.device = "Tesla T4", .is_cpu = false, .has_fp16 = true};

TEST(ChoosePrecision, TakesBf16OnlyWhereItIsFaster) {
  const auto expect_choice = [](const Arithmetic& arithmetic, std::int64_t width,
                                Precision expected, std::string_view reason) {
    const PrecisionChoice choice =
        choose_precision({}, arithmetic, SmallModel({}, width).set, WeightUse::kTraining);
    EXPECT_EQ(choice.precision, expected);
    EXPECT_TRUE(contains(choice.explanation, {name_of(expected), reason}));
  };
  expect_choice(kNewCpu, kWidth, Precision::kBf16, "faster");
  expect_choice(kNewCpu, 64, Precision::kFp32, "narrow");
  expect_choice(kOldCpu, kWidth, Precision::kFp32, "this CPU has no");
  expect_choice(kOldCard, kWidth, Precision::kFp32, "Tesla T4 has no");
  const ScopedSpeedups off({.all = false});
  expect_choice(kNewCpu, kWidth, Precision::kFp32, "switched off");
}

TEST(ChoosePrecision, GivesWhatIsNamedOrStops) {
  const SmallModel model;
  const auto choose = [&](Precision precision, const Arithmetic& arithmetic,
                          WeightUse use = WeightUse::kInference) {
    return choose_precision(precision, arithmetic, model.set, use);
  };
  EXPECT_EQ(choose(Precision::kFp32, kNewCpu).precision, Precision::kFp32);
  EXPECT_EQ(choose(Precision::kFp16, kOldCard).precision, Precision::kFp16);
  EXPECT_EQ(choose(Precision::kBf16, kOldCpu).precision, Precision::kBf16);
  EXPECT_TRUE(contains(choose(Precision::kBf16, kOldCpu).explanation, {"bf16, emulated"}));
  EXPECT_TRUE(fails_with([&] { choose(Precision::kBf16, kOldCard); },
                         {"Tesla T4 has no bf16", "--precision=fp16"}));
  EXPECT_TRUE(fails_with([&] { choose(Precision::kInt8Weights, kNewCpu, WeightUse::kTraining); },
                         {"--precision=int8_weights is for inference"}));
  EXPECT_TRUE(fails_with([&] { choose(Precision::kInt8, kOldCard); }, {"--policy.device=cpu"}));
  EXPECT_TRUE(fails_with([&] { choose(Precision::kInt8, kNewCpu, WeightUse::kTraining); },
                         {"inference only", "--precision=auto"}));
}

TEST(ChoosePrecision, FollowsTheRuntimeOnceItHasStarted) {
  SmallModel model;
  const CapturedLog log;
  if (!requested_precision()) {
    place_in_precision(model.set, WeightUse::kInference);
    EXPECT_EQ(model.set.placement().precision, Precision::kFp32);
  }
  start_runtime({.threads = thread_count(), .precision = "int8"});
  place_in_precision(model.set, WeightUse::kInference);
  EXPECT_EQ(model.set.placement().precision, Precision::kInt8);
  ASSERT_EQ(log.infos.size(), 1U);
  EXPECT_TRUE(contains(log.infos[0], {"int8"}));
  EXPECT_TRUE(fails_with([] { start_runtime({.precision = "fp8"}); }, {"fp8", "bf16"}));
}

}  // namespace
}  // namespace sinew::test
