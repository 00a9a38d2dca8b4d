#include "parallel/world.h"

#include <ATen/ATen.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/interrupt.h"
#include "base/progress.h"
#include "base/ranks.h"
#include "base/system.h"
#include "support/ranks.h"

namespace sinew {
namespace {

/// Values of many magnitudes, so that the order of a sum shows in its bits.
at::Tensor values_of(int rank, std::int64_t count, at::ScalarType type = at::kFloat) {
  const at::Tensor angles = at::arange(count, at::kFloat) * (0.37 + rank);
  return (angles.sin() * (angles.cos() * 5).exp()).to(type);
}

at::Tensor sum_in_rank_order(std::int64_t count, at::ScalarType type = at::kFloat) {
  at::Tensor sum = values_of(0, count, type);
  for (int rank = 1; rank < world().size(); ++rank) sum += values_of(rank, count, type);
  return sum;
}

void check_all_reduce() {
  // Nothing; one round; uneven parts; several chunks. All are under way at once.
  std::vector<std::pair<at::Tensor, Pending>> sums;
  for (const std::int64_t count : {0, 1, 100, 8193, 700'001}) {
    const at::Tensor values = values_of(world().rank(), count);
    sums.emplace_back(values, world().all_reduce(values));
  }
  for (const at::ScalarType type : {at::kDouble, at::kLong, at::kBFloat16}) {
    const at::Tensor values = values_of(world().rank(), 20'001, type);
    sums.emplace_back(values, world().all_reduce(values));
  }
  for (auto& [values, pending] : sums) {
    pending.wait();
    EXPECT_TRUE(values.equal(sum_in_rank_order(values.numel(), values.scalar_type())))
        << values.numel() << " " << values.scalar_type();
  }
}

void check_parts(std::int64_t count, bool is_in_place) {
  const int rank = world().rank();
  const std::int64_t total = count * world().size();
  const at::Tensor whole = values_of(rank, total);
  const at::Tensor part = is_in_place ? whole.narrow(0, rank * count, count) : at::empty({count});
  const at::Tensor sum = sum_in_rank_order(total);
  world().reduce_scatter(part, whole).wait();
  EXPECT_TRUE(part.equal(sum.narrow(0, rank * count, count)));
  EXPECT_TRUE(is_in_place || whole.equal(values_of(rank, total)));
  world().all_gather(whole, part).wait();
  EXPECT_TRUE(whole.equal(sum));
}

void check_host_values() {
  const World& job = world();
  const int last = job.size() - 1;
  const at::Tensor values = values_of(job.rank(), 1000);
  job.broadcast(values, last).wait();
  EXPECT_TRUE(values.equal(values_of(last, 1000)));

  const auto texts = job.exchange(std::string(job.rank() * 1000, '\0'));
  ASSERT_EQ(std::ssize(texts), job.size());
  for (int rank = 0; rank <= last; ++rank) {
    EXPECT_EQ(texts[rank], std::string(rank * 1000, '\0'));
    EXPECT_TRUE(job.any(job.rank() == rank));
  }
  EXPECT_FALSE(job.any(false));
  EXPECT_EQ(job.from_leader([&] { return fmt::format("of {}", job.rank()); }), "of 0");
  EXPECT_EQ(job.from_leader([] { return std::string(); }), "");
  job.require_same("flags", {{"seed", 1}});
}

void check_collectives() {
  check_all_reduce();
  for (const std::int64_t count : {0, 5, 300'001}) {
    check_parts(count, false);
    check_parts(count, true);
  }
  check_host_values();
}

TEST(World, OfOneProcessKeepsItsValues) { check_collectives(); }

TEST(World, SumsInRankOrderWithoutWholeCopies) {
  if (test::runs_as_rank(2)) {
    const at::Tensor whole = at::ones({16 << 20});
    const at::Tensor part = whole.chunk(2)[world().rank()];
    const std::int64_t peak_before = peak_memory_bytes();
    const Traffic before = world().traffic();
    world().reduce_scatter(part, whole).wait();
    world().all_gather(whole, part).wait();
    world().all_reduce(whole).wait();
    EXPECT_LT(peak_memory_bytes() - peak_before, whole.nbytes() / 4);
    EXPECT_EQ(world().traffic().calls - before.calls, 3);
    EXPECT_EQ(world().traffic().all_gather_bytes - before.all_gather_bytes, whole.nbytes());
    EXPECT_EQ(whole.min().item<float>(), 4);
    check_collectives();
  }
  if (test::runs_as_rank(3)) {
    EXPECT_EQ(world().local_rank(), world().rank());
    EXPECT_EQ(world().local_size(), 3);
    check_collectives();
    const Json flags{{"steps", 5}, {"policy", {{"lr", world().rank() == 1 ? 2 : 1}}}};
    EXPECT_TRUE(
        test::fails_with([&] { world().require_same("flags", flags); },
                         {"flags:\n  policy.lr is 1 on ranks 0, 2, and 2 on rank 1\nGive"}));

    const InterruptGuard guard;
    world().barrier();
    if (world().rank() == 2) static_cast<void>(std::raise(SIGTERM));
    while (!stop_requested()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    world().barrier();
  }
}

TEST(World, NamesTheRankThatFailsAlone) {
  if (!test::fails_as_rank({"--nproc=2"}, {"Rank 1 (on ", ") failed: ", "its own trouble"})) return;
  if (world().rank() == 1) fail("its own trouble");
  world().barrier();
}

TEST(World, NamesTheRankThatIsStuckButWaitsForOneThatWorks) {
  const fs::path waited = test::shared_folder() / "waited";
  if (!test::fails_as_rank({"--nproc=2", "--stall_timeout=0.8"}, {"Rank 1 (on ", "got stuck"})) {
    EXPECT_TRUE(fs::exists(waited));
    return;
  }
  world().barrier();
  if (world().rank() == 1) {
    for (const Stopwatch clock; clock.seconds() < 1.5; note_activity()) poll(nullptr, 0, 10);
    write_file(waited, "", Durability::kProcess);
    pause();
  }
  world().barrier();
}

}  // namespace
}  // namespace sinew
