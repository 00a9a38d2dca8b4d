// Several ranks, each on a simulated card. There the backward pass and its collectives run on
// autograd's thread, trained weights are gathered in 16 bits, and the update never looks at a
// value.

#include "support/ranks.h"

#include <ATen/ATen.h>

#include "bench/workload.h"
#include "device/cards.h"
#include "device/runtime.h"
#include "formats/safetensors.h"
#include "parallel/division.h"
#include "parallel/world.h"
#include "train/learner.h"

namespace sinew::test {
namespace {

struct CardTrial {
  std::string type;
  std::string precision;
  std::string optimizer;
  double tolerance = 0;
};

/// The losses and gradient norms of two steps. Each has three samples, which two ranks take in
/// passes of 1 + 1 and 1 + 0.
at::Tensor figures_on_cards(const CardTrial& trial, c10::Device device, ParallelMode mode) {
  constexpr std::int64_t kSamples = 3;
  start_runtime({.threads = 1, .precision = trial.precision});
  const Workload workload = make_workload({.policy = {.type = trial.type,
                                                      .size = "tiny",
                                                      .device = device.str(),
                                                      .gradient_checkpointing = true},
                                           .batch_size = kSamples},
                                          PolicyUse::kTraining);
  Sharding::spread(workload.plan->parameters(), {.mode = mode, .bucket_values = 50'000});
  const auto policy = workload.plan->build(PolicyUse::kTraining, 0);
  Learner learner(
      *policy, {.optimizer = {.type = trial.optimizer, .eps = 1e-2}, .schedule = {.type = "none"}},
      9, 0);
  const BatchDivision division{kSamples, 2 / world().size(), world().size()};
  std::vector<Batch> batches;
  for (const auto& [offset, size] : division.shares(world().rank())) {
    batches.push_back(size > 0 ? workload.batch.slice(offset, offset + size) : Batch());
  }
  const std::array steps{learner.queue_step(batches), learner.queue_step(batches)};
  std::vector<double> figures;
  for (const QueuedStep& step : steps) {
    figures.insert(figures.end(), {step.figures().loss, step.figures().grad_norm});
  }
  return at::tensor(figures);
}

class CardRanks : public CardTest {
 protected:
  void TearDown() override { start_runtime({.threads = 1, .precision = "fp32"}); }
};

TEST_P(CardRanks, EqualOneCardInEveryMode) {
  // A card rounds each pass's gradients to bf16, whose steps are up to 0.8% apart.
  const std::vector<CardTrial> trials{{"pi05", "fp32", "adamw", 1e-5},
                                      {"pi05", "bf16", "adamw", 1e-2},
                                      {"act", "bf16", "muon", 1e-2},
                                      // Its batch norms sum over the ranks.
                                      {"diffusion", "fp32", "adamw", 1e-3}};
  const fs::path path = shared_folder() / "one card";
  if (!is_rank()) {
    NamedTensors alone;
    for (const CardTrial& trial : trials) {
      alone[trial.type + trial.precision] = figures_on_cards(trial, device(), ParallelMode::kDdp);
    }
    write_safetensors(path, alone);
  }
  if (!runs_as_rank(2)) return;
  for (const CardTrial& trial : trials) {
    const at::Tensor expected = SafetensorsFile(path).read(trial.type + trial.precision);
    for (const auto mode : {ParallelMode::kDdp, ParallelMode::kZero2, ParallelMode::kFsdp}) {
      // A ResNet is slow to simulate, and its batch norms are the same in every mode.
      if (trial.type == "diffusion" && mode != ParallelMode::kDdp) continue;
      EXPECT_TRUE(close(figures_on_cards(trial, device(), mode), expected, 0, trial.tolerance))
          << trial.type << " in " << trial.precision << " under " << name_of(mode);
    }
  }
}

// Real cards would have to be two.
INSTANTIATE_TEST_SUITE_P(Card, CardRanks, ::testing::Values(CardKind::kSimulated), name_of_kind);

}  // namespace
}  // namespace sinew::test
