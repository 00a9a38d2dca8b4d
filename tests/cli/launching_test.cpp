#include <csignal>
#include <fstream>
#include <thread>

#include "cli/ranks.h"
#include "data/recordings.h"
#include "layers/linear.h"
#include "parallel/channel.h"
#include "parallel/world.h"
#include "support/ranks.h"

namespace sinew::test {
namespace {

using Line = std::vector<std::string>;

std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

::testing::AssertionResult failed_once(const Finished& finished,
                                       std::initializer_list<std::string_view> parts) {
  if (finished.status == 0 || occurrences(finished.err, "ERROR") != 1) {
    return ::testing::AssertionFailure() << "status " << finished.status << ": " << finished.err;
  }
  return contains(finished.err.substr(finished.err.find("ERROR")), parts);
}

/// From the map of ranks.
pid_t process_of(const std::string& log, int rank) {
  constexpr std::string_view kLabel = "process ";
  return std::stoi(
      log.substr(log.find(kLabel, log.find(fmt::format("  rank {}:", rank))) + kLabel.size()));
}

bool ends_soon(pid_t process) {
  for (const Stopwatch clock; clock.seconds() < 20;) {
    std::string id;
    std::string name;
    char state = 'Z';
    std::ifstream(fmt::format("/proc/{}/stat", process)) >> id >> name >> state;
    if (state == 'Z') return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  kill(process, SIGKILL);
  return false;
}

class Launching : public ::testing::Test {
 protected:
  void SetUp() override { record_toys(folder_ / "data", 4); }

  /// A run that does not end by itself.
  [[nodiscard]] Line train(const Line& more) const {
    Line line{"train",
              fmt::format("--dataset.root={}", folder_ / "data"),
              fmt::format("--output_dir={}", folder_ / "run"),
              "--policy.type=pi05",
              "--policy.size=tiny",
              "--policy.image_resolution=[8,8]",
              "--batch_size=1",
              "--threads=1",
              "--log_freq=1"};
    line.insert(line.end(), more.begin(), more.end());
    return line;
  }

  /// As a launcher without a supervisor of ours would start a rank.
  [[nodiscard]] Line as_rank(int rank, int size = 2) const {
    return {fmt::format("RANK={}", rank), fmt::format("WORLD_SIZE={}", size),
            "MASTER_ADDR=127.0.0.1", fmt::format("MASTER_PORT={}", port_)};
  }

  TemporaryFolder folder_;
  int port_ = port_of(listen_for("127.0.0.1", 0));
};

TEST_F(Launching, ASignalToOneRankSavesAllAndAKilledRankEndsAll) {
  Program first(train({"--nproc=2", "--num_workers=4"}));
  kill(process_of(first.wait_for_log("step:1 "), 1), SIGTERM);
  const Finished stopped = first.wait();
  ASSERT_EQ(stopped.status, 0) << stopped.err;
  EXPECT_EQ(occurrences(stopped.out, "checkpoints/last"), 1);
  for (const char* once : {"--num_workers", "step:1 ", "Stopped after step", "trial all-reduce"}) {
    EXPECT_EQ(occurrences(stopped.err, once), 1) << once << " in " << stopped.err;
  }
  const fs::path saved = folder_ / "run/checkpoints/last/pretrained_model";
  EXPECT_FALSE(read_json(saved / "sinew_train_config.json").contains("nproc"));

  Program second(train({"--nproc=2", "--resume=true"}));
  const std::string log = second.wait_for_log("step:");
  kill(process_of(log, 1), SIGKILL);
  EXPECT_TRUE(failed_once(second.wait(), {"Rank 1 (", "signal 9"}));
  EXPECT_TRUE(ends_soon(process_of(log, 0)));
}

TEST_F(Launching, AFrozenRankIsNamedAndKilledButASuspendedJobGoesOn) {
  Program leader(train({"--rank_timeout=1.5"}), as_rank(0));
  Program other(train({}), as_rank(1));
  leader.wait_for_log("step:1 ");
  for (const Program* each : {&leader, &other}) kill(each->pid(), SIGSTOP);
  std::this_thread::sleep_for(std::chrono::milliseconds(1600));
  const std::size_t steps = occurrences(leader.wait_for_log(""), "step:");
  kill(leader.pid(), SIGCONT);
  std::this_thread::sleep_for(std::chrono::milliseconds(150));
  kill(other.pid(), SIGCONT);
  leader.wait_for_log(fmt::format("step:{} ", steps + 3));

  kill(other.pid(), SIGSTOP);
  EXPECT_TRUE(failed_once(leader.wait(), {"Rank 1 (", "no sign of life for 1.5 s"}));
  EXPECT_EQ(other.wait().status, 128 + SIGKILL);
}

TEST_F(Launching, NoRankOutlivesItsSupervisor) {
  Program job(train({"--nproc=2"}));
  const std::string log = job.wait_for_log("trial all-reduce");
  kill(process_of(log, 1), SIGSTOP);
  kill(job.pid(), SIGKILL);
  EXPECT_TRUE(ends_soon(process_of(log, 0)));
  EXPECT_TRUE(ends_soon(process_of(log, 1)));
}

TEST_F(Launching, RanksThatDisagreeGetOneMessage) {
  const auto with_other = [this](const Line& flags) {
    Program leader(train({}), as_rank(0));
    const Finished other = run_sinew(train(flags), as_rank(1));
    EXPECT_NE(other.status, 0);
    EXPECT_EQ(other.err, "");
    return leader.wait();
  };
  write_json(folder_ / "own.json", {{"seed", 7}});
  EXPECT_TRUE(failed_once(with_other({fmt::format("--config_path={}", folder_ / "own.json")}),
                          {"seed is 1000 on rank 0, and 7 on rank 1"}));
  record_toys(folder_ / "more", 5);
  EXPECT_TRUE(failed_once(with_other({fmt::format("--dataset.root={}", folder_ / "more")}),
                          {"disagree on their data", "episodes is 4 on rank 0, and 5 on rank 1"}));
  fs::copy(folder_ / "data", folder_ / "stale", fs::copy_options::recursive);
  Json statistics = read_json(folder_ / "stale/meta/stats.json");
  statistics["action"]["q01"][0] = -7;
  write_json(folder_ / "stale/meta/stats.json", statistics);
  EXPECT_TRUE(failed_once(with_other({fmt::format("--dataset.root={}", folder_ / "stale")}),
                          {"data's statistics", "action.q01 is", "[-7.0,"}));
  EXPECT_FALSE(fs::exists(folder_ / "run"));
}

TEST(RanksOnOtherDevices, DoNotChooseOtherPrecisions) {
  if (!runs_as_rank(2)) return;
  ParameterSet parameters;
  const Linear wide(Scope(parameters) / "wide", 256, 256);
  const auto compare = [&](bool has_bf16) {
    require_same_precision(parameters, WeightUse::kTraining, Arithmetic{.has_bf16 = has_bf16});
  };
  compare(true);
  EXPECT_TRUE(fails_with([&] { compare(world().is_leader()); },
                         {"bf16 on rank 0, and fp32 on rank 1", "--precision=fp32"}));
}

TEST_F(Launching, ABusyPortOrAMissingPeerIsNamed) {
  EXPECT_TRUE(failed_once(run_sinew(train({"--join_timeout=0.1"}), as_rank(0, 3)),
                          {"ranks 1-2 did not join"}));
  EXPECT_TRUE(failed_once(run_sinew(train({"--join_timeout=0.1"}), as_rank(1)),
                          {fmt::format("127.0.0.1:{}", port_), "refused"}));
  const Descriptor taken = listen_for("127.0.0.1", port_);
  EXPECT_TRUE(failed_once(run_sinew(train({"--nproc=2", fmt::format("--master_port={}", port_)})),
                          {fmt::format("Port {}", port_), "busy"}));
}

}  // namespace
}  // namespace sinew::test
