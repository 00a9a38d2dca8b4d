#include <ATen/ATen.h>

#include "base/error.h"
#include "device/cards.h"
#include "device/gpu.h"
#include "device/graph_cache.h"
#include "device/out_of_memory.h"
#include "device/transfer.h"

namespace sinew::test {
namespace {

class CardGraphs : public CardTest {
 protected:
  /// x * key + 0, 1, 2, ..., of which the last is a table made on the host.
  at::Tensor run(const at::Tensor& x, std::int64_t key, bool has_constant_weights = true) {
    return graphs_.run({device(), has_constant_weights, {x, {}}, {key}},
                       [&](std::span<const at::Tensor> in) {
                         ++calls_;
                         EXPECT_FALSE(in[1].defined());
                         return (in[0] * key) + to_device(at::arange(x.size(0)), device());
                       });
  }

  GraphCache graphs_;
  int calls_ = 0;
};

TEST_P(CardGraphs, ReplaysOneGraphPerShapeAndKey) {
  const at::Tensor first = run(at::ones(3), 2);
  const int calls_per_graph = calls_;
  for (int round = 0; round < 2; ++round) {
    for (const auto& [size, key] : {std::pair{3, 2}, {4, 2}, {3, 5}}) {
      const at::Tensor x = at::rand(size);
      EXPECT_TRUE(close(run(x, key), (x * key) + at::arange(size), 1e-6));
    }
  }
  EXPECT_EQ(calls_, 3 * calls_per_graph);
  EXPECT_TRUE(close(first, at::arange(3) + 2, 0));
}

TEST_P(CardGraphs, KeepsTheRecentlyUsedOnes) {
  for (int key = 1; key < 40; ++key) {
    run(at::ones(1), 0);
    run(at::ones(1), key);
  }
  calls_ = 0;
  run(at::ones(1), 0);
  EXPECT_EQ(calls_, 0);
  EXPECT_EQ(run(at::ones(1), 1).item<int>(), 1);
  EXPECT_GT(calls_, 0);
}

TEST_P(CardGraphs, OnlyCallsWhileWeightsMayChangeOrGraphsAreOff) {
  for (int i = 0; i < 3; ++i) run(at::ones(1), 1, /*has_constant_weights=*/false);
  const ScopedSpeedups plain({.all = false});
  for (int i = 0; i < 3; ++i) EXPECT_EQ(run(at::ones(1), 7).item<int>(), 7);
  EXPECT_EQ(calls_, 6);
}

TEST_P(CardGraphs, RefusesHostValuesThatChangeAndWorksAfterwards) {
  const auto unsteady = [&](std::span<const at::Tensor> in) {
    return in[0] + to_device(at::full(1, ++calls_), device());
  };
  EXPECT_THROW(graphs_.run({device(), true, {at::ones(1)}}, unsteady), c10::Error);
  EXPECT_EQ(run(at::ones(1), 3).item<int>(), 3);
}

TEST_P(CardGraphs, CopiesDoNotWaitAndDoNotFollowTheirSource) {
  const at::Tensor source = at::arange(6).view({2, 3}).t();
  const at::Tensor expected = source.clone();
  const CardCounts counts = count([&] {
    const at::Tensor moved = to_device(source, device());
    source.zero_();
    EXPECT_TRUE(Download(moved + 1).values().equal(expected + 1));
  });
  EXPECT_EQ(counts.waits, 0);
}

TEST_P(CardGraphs, TheSimulationNoticesWhatACardWouldRefuse) {
  if (!is_simulated()) GTEST_SKIP() << "this checks the simulated card itself";
  const at::Tensor x = to_device(at::ones(2), device());
  EXPECT_THROW(x + at::ones(2), c10::Error);
  EXPECT_EQ(count([&] { static_cast<void>(x.sum().item<float>()); }).waits, 1);
  EXPECT_EQ(count([&] { static_cast<void>(x.nonzero()); }).waits, 1);
  EXPECT_EQ(count([&] { static_cast<void>(at::ones(2).to(device())); }).waits, 1);
  const auto reads = [](std::span<const at::Tensor> in) {
    return in[0] * in[0].sum().item<float>();
  };
  EXPECT_THROW(graphs_.run({device(), true, {x}}, reads), c10::Error);
}

ON_BOTH_CARDS(CardGraphs);

TEST(Buckets, AreFewAndNeverCut) {
  EXPECT_EQ(bucket_length(1, 200), 16);
  EXPECT_EQ(bucket_length(48, 200), 48);
  EXPECT_EQ(bucket_length(49, 200), 64);
  EXPECT_EQ(bucket_length(193, 200), 200);
  EXPECT_EQ(bucket_length(210, 200), 210);
}

TEST(Devices, AWrongOrMissingOneIsRefusedWithTheRemedy) {
  EXPECT_TRUE(open_device("cpu").is_cpu());
  for (const char* name : {"mps", "cuda:", "cuda:-1", "cuda:1x", "cuda:999", "CUDA", ""}) {
    EXPECT_TRUE(fails_with([&] { open_device(name); }, {"--policy.device=cpu, cuda"})) << name;
  }
  EXPECT_TRUE(fails_with([] { open_device("cuda:100"); }, {"card"}));
}

TEST(OutOfMemory, NamesTheFlagsOfTheCommand) {
  try {
    static_cast<void>(at::empty(std::int64_t{1} << 58U));
    FAIL() << "the allocation succeeded";
  } catch (const std::exception& error) {
    EXPECT_TRUE(contains(explain_out_of_memory(error, "train").value_or(""),
                         {"--batch_size", "--opt.frame_cache=false"}));
  }
  EXPECT_TRUE(contains(explain_out_of_memory(std::bad_alloc(), "eval").value_or(""),
                       {"--eval.batch_size", "int8"}));
  const c10::OutOfMemoryError of_card("CUDA out of memory. Tried to allocate 2.00 GiB.", nullptr);
  EXPECT_TRUE(contains(explain_out_of_memory(of_card, "train").value_or(""),
                       {"on the card", "--precision=bf16", "--policy.train_expert_only"}));
  EXPECT_FALSE(explain_out_of_memory(Error("\"CUDA out of memory\" is not a task"), "train"));
}

}  // namespace
}  // namespace sinew::test
