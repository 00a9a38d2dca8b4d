#include "parallel/launch.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/random.h"
#include "parallel/seats.h"
#include "support/support.h"

namespace sinew {
namespace {

using Environment = std::map<std::string, std::string>;
using Meeting = Launch::Meeting;
using test::fails_with;

Launch detect(Environment variables, const std::vector<std::string>& flags = {},
              bool has_terminal = false) {
  return detect_launch(
      LaunchOptions::among(flags), [&](const char* name) { return variables[name]; }, has_terminal);
}

Environment joined(Environment first, const Environment& second) {
  first.insert(second.begin(), second.end());
  return first;
}

std::string summary_of(const Launch& launch) {
  return fmt::format("{}: {} of {}, starts {}, {}:{}", launch.launcher, launch.rank, launch.size,
                     launch.ranks_to_start, launch.host, launch.port);
}

const Environment kTorchrun{{"RANK", "5"},
                            {"WORLD_SIZE", "8"},
                            {"LOCAL_WORLD_SIZE", "4"},
                            {"MASTER_ADDR", "a"},
                            {"MASTER_PORT", "29400"},
                            {"TORCHELASTIC_RUN_ID", "none"},
                            {"TORCHELASTIC_USE_AGENT_STORE", "True"}};
const Environment kOpenMpi{{"OMPI_COMM_WORLD_RANK", "3"},
                           {"OMPI_COMM_WORLD_SIZE", "4"},
                           {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"},
                           {"PMIX_NAMESPACE", "prterun-a-7@1"}};
const Environment kMpich{{"PMI_RANK", "2"}, {"PMI_SIZE", "3"}, {"MPI_LOCALNRANKS", "3"}};
const Environment kSbatch{{"SLURM_JOB_ID", "100"},
                          {"SLURM_NTASKS", "2"},
                          {"SLURM_NNODES", "2"},
                          {"SLURM_PROCID", "1"},
                          {"SLURM_JOB_NODELIST", "gpu[07-08]"}};
const Environment kSrun = joined({{"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NUM_TASKS", "2"}}, kSbatch);
const Environment kModelArts{{"MA_NUM_HOSTS", "2"},
                             {"MA_NUM_GPUS", "8"},
                             {"VC_TASK_INDEX", "1"},
                             {"VC_WORKER_HOSTS", "w-0.job,w-1.job"}};

TEST(Launch, ReadsEachLaunchersVariables) {
  EXPECT_EQ(detect({}).size, 1);
  EXPECT_EQ(summary_of(detect(kTorchrun)), "torchrun: 5 of 8, starts 0, a:29400");
  EXPECT_EQ(detect(kTorchrun).meeting, Meeting::kAgentStore);
  EXPECT_EQ(summary_of(detect(kSrun)), "srun: 1 of 2, starts 0, gpu07:21700");
  EXPECT_NE(detect(joined({{"SLURM_STEP_ID", "1"}}, kSrun)).port, detect(kSrun).port);
  EXPECT_EQ(summary_of(detect(kModelArts)), "ModelArts: 8 of 16, starts 8, w-0.job:29500");

  EXPECT_EQ(summary_of(detect(kMpich)), "mpirun: 2 of 3, starts 0, 127.0.0.1:29500");
  EXPECT_EQ(detect(kOpenMpi).meeting, Meeting::kFile);
  EXPECT_EQ(fs::path(detect(kOpenMpi).file).parent_path(), fs::current_path());
  const Launch told = detect(joined({{"MASTER_ADDR", "b"}}, kOpenMpi));
  EXPECT_EQ(summary_of(told), "mpirun: 3 of 4, starts 0, b:29500");
  EXPECT_EQ(told.meeting, Meeting::kPort);
}

TEST(Launch, TheInnerLauncherWinsAndFlagsWinOverAll) {
  EXPECT_EQ(detect(joined(kTorchrun, kSrun)).launcher, "torchrun");
  EXPECT_EQ(detect(joined(kOpenMpi, kSrun)).launcher, "mpirun");
  EXPECT_EQ(detect(joined(kMpich, kSrun)).launcher, "mpirun");
  EXPECT_EQ(detect(joined({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}, kSrun)).launcher, "srun");
  EXPECT_EQ(detect(joined(kTorchrun, kModelArts)).ranks_to_start, 0);
  EXPECT_EQ(detect(kSrun, {"--nnodes=1"}).size, 1);
  EXPECT_EQ(summary_of(detect(kSrun, {"--nproc=4"})), "srun: 4 of 8, starts 4, gpu07:21700");
  EXPECT_EQ(detect(kTorchrun, {"--nproc=4"}).ranks_to_start, 0);
  EXPECT_EQ(summary_of(detect(kTorchrun, {"train", "--resume", "--nnodes", "3", "--node-rank=2",
                                          "--nproc-per-node=2", "--master-addr", "c", "--steps=4",
                                          "--master_port=7"})),
            "--nnodes: 4 of 6, starts 2, c:7");
  EXPECT_EQ(summary_of(detect({{"MASTER_ADDR", "a"}}, {"--nproc=2"})),
            "--nproc: 0 of 2, starts 2, 127.0.0.1:0");
}

TEST(Launch, ASlurmShellOrScriptWaitsForNobody) {
  EXPECT_EQ(detect(kSbatch).size, 1);
  EXPECT_EQ(detect(joined({{"SLURM_STEP_ID", "4294967290"}}, kSrun)).size, 1);
  EXPECT_EQ(detect(kSbatch, {"--nproc=2"}).size, 2);
}

TEST(Launch, AStepThatIsStartedFromASlurmShellIsAJob) {
  const Environment shell = joined({{"SLURM_PTY_PORT", "4000"}}, kSrun);
  EXPECT_EQ(detect(shell, {}, /*has_terminal=*/true).size, 1);
  EXPECT_EQ(detect(shell, {}, /*has_terminal=*/false).size, 2);
  const Environment task = joined({{"SLURM_TASK_PID", std::to_string(getpid())}}, shell);
  EXPECT_EQ(detect(task, {}, /*has_terminal=*/true).size, 2);
}

TEST(Launch, TakesItsOptionsFromAFileToo) {
  const test::TemporaryFolder folder;
  write_json(folder / "run.json", {{"policy", {{"type", "act"}}}, {"nproc", 3}, {"steps", 5}});
  const std::string file = fmt::format("--config_path={}", folder / "run.json");
  EXPECT_EQ(detect({}, {file}).size, 3);
  EXPECT_EQ(detect({}, {"--nproc=2", file}).size, 2);
}

TEST(Launch, RefusesWhatCannotWork) {
  EXPECT_TRUE(fails_with([] { detect({}, {"--nnodes=2"}); }, {"--node_rank"}));
  EXPECT_TRUE(fails_with([] { detect({}, {"--nnodes=2", "--node_rank=2"}); }, {"below"}));
  EXPECT_TRUE(fails_with([] { detect({}, {"--nnodes=2", "--node_rank=1"}); }, {"--master_addr"}));
  EXPECT_TRUE(fails_with([] { detect({}, {"--nproc=0"}); }, {"--nproc"}));
  EXPECT_TRUE(fails_with([] { detect(kTorchrun, {"--nproc=2"}); }, {"torchrun has started 4"}));
  EXPECT_TRUE(fails_with([] { detect(joined({{"RANK", "x"}}, kTorchrun)); }, {"RANK is \"x\""}));
  EXPECT_TRUE(fails_with([] { detect(joined({{"RANK", "8"}}, kTorchrun)); }, {"8 of 8"}));
}

TEST(Launch, FindsTheFirstOfSlurmsHosts) {
  EXPECT_EQ(first_slurm_host("a,b[1-2]"), "a");
  EXPECT_EQ(first_slurm_host("gpu-[007,9-12],x"), "gpu-007");
  EXPECT_EQ(first_slurm_host("r[3-4]n[10-11].lab"), "r3n10.lab");
  EXPECT_TRUE(fails_with([] { first_slurm_host("a[1"); }, {"a[1"}));
}

const std::vector<NumaNode> kTwoNodes{{.id = 0, .cores = parse_core_list("0-7,16-23")},
                                      {.id = 1, .cores = parse_core_list("8-15,24-31")}};

std::vector<Allotment> ranks_on(std::string_view cores, int count) {
  const std::vector<int> mask = parse_core_list(cores);
  return std::vector<Allotment>(
      count, {.host = "a", .cores = mask, .usable_cores = static_cast<int>(mask.size())});
}

std::string seat_of(const std::vector<Allotment>& ranks, int rank) {
  const Seat seat = choose_seat(ranks, rank, kTwoNodes);
  return fmt::format("{} on {}", seat.threads, format_core_list(seat.cores));
}

TEST(Seats, RanksSpreadOverTheNumaNodesOfTheirMask) {
  EXPECT_EQ(seat_of(ranks_on("0-31", 4), 1), "8 on 0-7,16-23");
  EXPECT_EQ(seat_of(ranks_on("0-31", 4), 2), "8 on 8-15,24-31");
  EXPECT_EQ(seat_of(ranks_on("0-31", 3), 2), "10 on 0-31");
  EXPECT_EQ(seat_of(ranks_on("6-9", 2), 1), "2 on 8-9");
  EXPECT_EQ(seat_of(ranks_on("0-1", 3), 0), "1 on 0-1");

  auto ranks = ranks_on("0-31", 2);
  ranks[0].usable_cores = 6;
  EXPECT_EQ(seat_of(ranks, 0), "3 on 0-7,16-23");
  ranks[0].host = "b";
  EXPECT_EQ(seat_of(ranks, 1), "32 on 0-31");
}

TEST(Seats, ARankSitsBesideItsOwnCard) {
  const test::TemporaryFolder system;
  write_file(system / "devices/system/node/online", "0-1\n");
  write_file(system / "devices/system/node/node0/cpulist", "0-7,16-23\n");
  write_file(system / "devices/system/node/node1/cpulist", "8-15,24-31\n");
  write_file(system / "bus/pci/devices/0000:3b:00.0/numa_node", "1\n");
  auto ranks = ranks_on("0-31", 3);
  for (int rank = 0; rank < 3; ++rank) ranks[rank].card = fmt::format("0000:3B:0{}.0", rank);
  ranks[0].card_node = own_allotment(ranks[0].card, system.path()).card_node;
  EXPECT_EQ(choose_seat(ranks, 0, numa_nodes(system.path())).cores, kTwoNodes[1].cores);
  EXPECT_TRUE(choose_seat(ranks, 1, kTwoNodes).nodes.empty());

  require_own_cards(ranks);
  ranks[2].card = ranks[0].card;
  EXPECT_TRUE(fails_with([&] { require_own_cards(ranks); }, {"3 ranks for 2 cards", "ranks 0, 2"}));
  ranks[2].boot = "of another machine with the same name";
  require_own_cards(ranks);
  ranks[2].boot = ranks[0].boot;
  ranks[2].host = "b";
  require_own_cards(ranks);
}

TEST(Seats, NobodyLeavesItsMaskAndThreadsFitTheCores) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed, "seats");
    const auto first = random.below(32);
    const auto last = first + random.below(32 - first);
    const auto ranks =
        ranks_on(fmt::format("{}-{}", first, last), 1 + static_cast<int>(random.below(9)));
    std::size_t threads = 0;
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      const Seat seat = choose_seat(ranks, rank, kTwoNodes);
      EXPECT_TRUE(std::ranges::includes(ranks[rank].cores, seat.cores)) << seed;
      EXPECT_GE(seat.threads, 1) << seed;
      threads += seat.threads;
    }
    EXPECT_LE(threads, std::max(ranks[0].cores.size(), ranks.size())) << seed;
  }
}

}  // namespace
}  // namespace sinew
