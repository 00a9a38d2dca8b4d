#include <ATen/ATen.h>
#include <c10/core/CPUAllocator.h>

#include <map>
#include <mutex>

#include "device/tensor_heap.h"
#include "support/tiny_act.h"
#include "support/tiny_diffusion.h"
#include "support/tiny_smolvla.h"
#include "train/memory_estimate.h"

namespace sinew::test {
namespace {

/// Counts the tensors of a real pass.
class PeakCounter final : public c10::Allocator {
 public:
  static std::int64_t peak_of(const std::function<void()>& work) {
    static PeakCounter counter;
    usual = c10::GetCPUAllocator();
    sizes.clear();
    live = peak = 0;
    c10::SetCPUAllocator(&counter);
    work();
    c10::SetCPUAllocator(usual);
    return peak;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    void* memory = usual->raw_allocate(bytes);
    const std::scoped_lock lock(mutex);
    sizes[memory] = static_cast<std::int64_t>(bytes);
    peak = std::max(peak, live += sizes[memory]);
    return {memory, memory, &release, at::kCPU};
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* memory) {
    const std::scoped_lock lock(mutex);
    live -= std::exchange(sizes[memory], 0);
    usual->raw_deallocate(memory);
  }

  static inline c10::Allocator* usual = nullptr;
  static inline std::mutex mutex;
  static inline std::map<void*, std::int64_t> sizes;
  static inline std::int64_t live = 0;
  static inline std::int64_t peak = 0;
};

class EveryPolicy : public ::testing::TestWithParam<std::string> {
 protected:
  /// ACT has dropout, Diffusion batch norms, and SmolVLA runs its backbone twice.
  std::unique_ptr<PolicyPlan> plan(std::int64_t stride, Precision precision = Precision::kFp32) {
    PolicyOptions options{.gradient_checkpointing = stride > 0,
                          .gradient_checkpointing_stride = std::max<std::int64_t>(stride, 1)};
    if (GetParam() == "pi05" || GetParam() == "lora") {
      options.path = pi05_.path();
      if (GetParam() == "lora") {
        options.peft = {.target_modules = ModuleNames{.suffixes = {"q_proj", "down_proj"}},
                        .init_type = "orthogonal",
                        .r = 2};
      }
      batch_ = reference_inputs();
    } else if (GetParam() == "smolvla") {
      options.path = smolvla_.path();
      options.settings = {{"train_expert_only", false}, {"freeze_vision_encoder", false}};
      batch_ = smolvla_inputs();
    } else if (GetParam() == "act") {
      options.path = act_checkpoint("cameras");
      options.settings = {{"dropout", 0.3}};
      batch_ = act_inputs();
    } else {
      options.path = DiffusionCase::named("new").path();
      batch_ = DiffusionCase::named("new").inputs();
    }
    auto planned = plan_policy(options, {});
    planned->parameters().place({.precision = precision});
    return planned;
  }

  static bool has_resnet() { return GetParam() == "act" || GetParam() == "diffusion"; }

  /// The loss, the gradients, the buffers and the streams' next draw.
  NamedTensors outcome(std::int64_t stride, Precision precision) {
    const auto policy = plan(stride, precision)->build(PolicyUse::kTraining, 0);
    std::vector<Random> streams = sample_streams(0, "test", 0, batch_.size());
    const at::Tensor loss = policy->loss(batch_, streams);
    loss.backward();
    NamedTensors found{{"loss", loss.detach()}, {"draw", at::tensor(streams[0].uniform())}};
    for (const Parameter& parameter : policy->parameters().all()) {
      if (!parameter.value.defined()) continue;
      const at::Tensor value = parameter.is_buffer ? parameter.value : parameter.value.grad();
      if (value.defined()) found[parameter.name] = value;
    }
    return found;
  }

  CapturedLog log_;
  TinyCheckpoint pi05_;
  TinySmolVla smolvla_;
  Batch batch_;
};

TEST_P(EveryPolicy, RecomputationChangesNoBit) {
  for (const auto& [is_fast, precision] :
       {std::pair(true, Precision::kFp32), {true, Precision::kBf16}, {false, Precision::kFp32}}) {
    const ScopedSpeedups speedups({.all = is_fast});
    const NamedTensors kept = outcome(0, precision);
    const NamedTensors recomputed = outcome(1, precision);
    ASSERT_EQ(recomputed.size(), kept.size());
    ASSERT_GT(kept.size(), 10);
    for (const auto& [name, value] : kept) EXPECT_TRUE(recomputed.at(name).equal(value)) << name;
    if (has_resnet()) break;  // Its other ways take seconds.
  }
}

TEST_P(EveryPolicy, ARehearsalFindsThePeakOfARealPass) {
  std::array<double, 2> activations{};
  for (const std::int64_t stride : {0, 1}) {
    const auto real = plan(stride)->build(PolicyUse::kTraining, 0);
    const auto hollow = plan(stride);

    const Batch batch = concatenate(std::vector(has_resnet() ? 1 : 40, batch_));
    const std::int64_t peak = PeakCounter::peak_of([&] { loss(*real, batch).backward(); });

    const Rehearsal rehearsal(/*is_for_card=*/false);
    const PassTrace trace = trace_pass(*hollow->build_hollow(), batch);
    const MemoryEstimate estimate =
        estimate_step(trace, {.held = {.gradients = trace.gradient_bytes}});
    EXPECT_NEAR(estimate.total() + trace.lasting_bytes, peak, 0.03 * static_cast<double>(peak));
    for (const PassTrace::Moment& moment : trace.moments) {
      if (moment.gradients == 0) activations.at(stride) = static_cast<double>(moment.activations);
    }
  }
  EXPECT_LT(activations[1], 0.8 * activations[0]);
}

INSTANTIATE_TEST_SUITE_P(Memory, EveryPolicy,
                         ::testing::Values("pi05", "lora", "smolvla", "act", "diffusion"));

TEST(Rehearsal, TakesNoMemoryForLargeTensorsAndComputesSmallOnes) {
  constexpr std::int64_t kSide = 8192;
  const std::int64_t before = resident_bytes();
  {
    const Rehearsal rehearsal(/*is_for_card=*/true);
    const at::Tensor x = at::ones({4, 2, kSide / 8, kSide}).requires_grad_();
    const at::Tensor filter = at::ones({2, 2, 3, 3}).requires_grad_();
    const at::Tensor y = at::group_norm(at::conv2d(x, filter, {}, 2, 1), 2).contiguous();
    EXPECT_EQ(y.sizes(), (std::vector<std::int64_t>{4, 2, kSide / 16, kSide / 2}));
    const at::Tensor z = at::where(y > 0, at::scaled_dot_product_attention(y, y, y), 0);
    at::layer_norm(z, {kSide / 2}).index_select(0, at::tensor({1, 2, 2})).sum().backward();
    EXPECT_EQ(x.grad().sizes(), x.sizes());
    EXPECT_LT(resident_bytes() - before, y.nbytes());
    EXPECT_EQ((at::arange(4) * 2).sum().item<int>(), 12);
  }
  EXPECT_EQ(at::ones({kSide, 8}).sum().item<float>(), 8 * kSide);
}

TEST(TensorHeap, BlocksNeverOverlapAndFreedMemoryIsReusedOrReturned) {
  TensorHeap heap;
  Random random(0, "heap");
  std::map<std::byte*, std::size_t> live;
  const auto release_one = [&] {
    const auto chosen = std::next(live.begin(), random.below(std::ssize(live)));
    EXPECT_TRUE(heap.release(chosen->first));
    live.erase(chosen);
  };
  // Sizes grow, so that no hole suits a later request.
  for (std::int64_t i = 1; i <= 2000; ++i) {
    const std::size_t bytes = (16 << 20) + random.below(i * 40'000);
    auto* memory = static_cast<std::byte*>(heap.allocate(bytes));
    const auto placed = live.emplace(memory, bytes).first;
    if (i % 500 == 0) memory[0] = memory[bytes - 1] = {};
    ASSERT_TRUE(placed == live.begin() ||
                std::prev(placed)->first + std::prev(placed)->second <= memory);
    ASSERT_TRUE(std::next(placed) == live.end() || memory + bytes <= std::next(placed)->first);
    const TensorHeap::Usage usage = heap.usage();
    // Parts of huge pages beside live blocks cannot be returned.
    ASSERT_LE(usage.mapped,
              usage.peak_used + TensorHeap::most_slack(usage.peak_used) + (live.size() << 22U));
    if (live.size() > 12) release_one();
  }
  while (!live.empty()) release_one();
  const std::size_t asked = heap.usage().ever_mapped;
  EXPECT_TRUE(heap.release(heap.allocate(40 << 20)));
  EXPECT_EQ(heap.usage().ever_mapped, asked);
  EXPECT_EQ(heap.usage().used, 0);
  EXPECT_FALSE(heap.release(&heap));
}

TEST(MemoryEstimate, AGradientThatDoesNotDivideEvenlyCountsWithItsCopy) {
  ParameterSet parameters;
  const Parameter& table = Scope(parameters).declare_lookup("table", {1024, 64}, constant(0));
  const auto copies = [&](ParallelMode mode, int ranks) {
    return held_bytes(parameters, {.mode = mode}, ranks).in_transit / (table.size() * 4);
  };
  for (const ParallelMode mode : {ParallelMode::kZero2, ParallelMode::kFsdp}) {
    EXPECT_EQ(copies(mode, 2), 1);
    EXPECT_EQ(copies(mode, 3), 2);
  }
}

TEST(MemoryEstimate, GradientsComeAsActivationsGoUnlessTheyAccumulate) {
  const PassTrace trace{.moments = {{100, 0, 0}, {70, 40, 40}, {10, 80, 40}}, .gradient_bytes = 80};
  const HeldBytes whole{.weights = 80, .gradients = 80, .moment = 80};
  EXPECT_EQ(estimate_step(trace, {.held = whole}).total(), 80 + 160 + 110);
  EXPECT_EQ(estimate_step(trace, {.held = whole, .has_ema = true, .accumulates = true}).total(),
            80 + 160 + 80 + (70 + 80 + 40));
  const HeldBytes half{.weights = 80, .gradients = 40, .moment = 40, .in_transit = 5};
  EXPECT_EQ(estimate_step(trace, {.held = half}).total(), 80 + 80 + 5 + 100);
}

}  // namespace
}  // namespace sinew::test
