#include <map>

#include "doctor/stages.h"
#include "support/support.h"

namespace sinew::test {
namespace {

class MadeUpHost : public ::testing::Test {
 protected:
  void add(const fs::path& path, std::string_view text = "") const {
    write_file(root_ / path, text, Durability::kProcess);
  }

  [[nodiscard]] doctor::Result result_in_row(std::string_view row) {
    const doctor::Host host{
        root_.path(),
        [this](const char* name) { return variables_.contains(name) ? variables_[name] : ""; },
        [this](const char* name) { return variables_.contains(name); }};
    const doctor::Request request{.output_dir = root_ / "runs" / "new"};
    for (const auto& checks :
         {doctor::driver_checks(host), doctor::machine_checks(request, host)}) {
      for (const doctor::Check& check : checks) {
        if (check.label.row == row) return doctor::result_of(check.run);
      }
    }
    fail("There is no row {}.", row);
  }

  TemporaryFolder root_;
  std::map<std::string, std::string> variables_;
};

TEST_F(MadeUpHost, AnAscendContainerIsToldWhichNodeItLacks) {
  EXPECT_EQ(result_in_row("Ascend").status, doctor::Status::kSkipped);
  add("usr/local/Ascend/driver/version.info", "Version=24.1.rc2\nascendhal_version=7.35\n");
  EXPECT_TRUE(contains(result_in_row("Ascend").detail, {"24.1.rc2", "there is no /dev/davinciN"}));
  for (const char* node : {"davinci4", "davinci5", "davinci_manager", "hisi_hdc"}) {
    add(fs::path("dev") / node);
  }
  EXPECT_TRUE(contains(result_in_row("Ascend").detail, {"2 cards", "/dev/devmm_svm is missing"}));
  EXPECT_TRUE(contains(result_in_row("Ascend").advice, {"--device"}));
  add("dev/devmm_svm");
  EXPECT_EQ(result_in_row("Ascend").status, doctor::Status::kPassed);
}

TEST_F(MadeUpHost, AVariableThatHidesTheCardsIsNamed) {
  add("proc/driver/nvidia/version",
      "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15 Tue");
  for (const char* node : {"dev/nvidiactl", "dev/nvidia0", "dev/nvidia-uvm"}) add(node);
  variables_["CUDA_VISIBLE_DEVICES"] = "0";
  EXPECT_EQ(result_in_row("NVIDIA").detail,
            "driver 550.54.15, nodes for 1 card, CUDA_VISIBLE_DEVICES=0");
  for (const char* none : {"-1", ""}) {
    variables_["CUDA_VISIBLE_DEVICES"] = none;
    EXPECT_EQ(result_in_row("NVIDIA").advice, "Unset CUDA_VISIBLE_DEVICES.") << none;
  }
}

TEST_F(MadeUpHost, HygonIsToldFromAmd) {
  for (const char* node : {"dev/kfd", "dev/dri/renderD128"}) add(node);
  EXPECT_EQ(result_in_row("AMD").status, doctor::Status::kPassed);
  EXPECT_EQ(result_in_row("Hygon").status, doctor::Status::kSkipped);
  add("dev/mkfd");
  EXPECT_EQ(result_in_row("AMD").status, doctor::Status::kSkipped);
  EXPECT_EQ(result_in_row("Hygon").status, doctor::Status::kPassed);
}

TEST_F(MadeUpHost, TheTightestLimitOfVersion2Counts) {
  add("proc/self/cgroup", "0::/pod/job\n");
  add("sys/fs/cgroup/pod/job/memory.max", "max\n");
  add("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  EXPECT_FALSE(result_in_row("memory").facts.contains("limit_bytes"));
  EXPECT_FALSE(result_in_row("cores").facts.contains("quota"));
  add("sys/fs/cgroup/pod/memory.max", "500000000\n");
  add("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  EXPECT_EQ(result_in_row("memory").facts["limit_bytes"], 500'000'000);
  EXPECT_EQ(result_in_row("memory").status, doctor::Status::kWarning);
  EXPECT_EQ(result_in_row("cores").facts["quota"], 1.5);
}

TEST_F(MadeUpHost, TheLimitsOfVersion1AreRead) {
  add("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/slurm/job\n1:name=systemd:/\n");
  add("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  add("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  add("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_FALSE(result_in_row("memory").facts.contains("limit_bytes"));
  EXPECT_FALSE(result_in_row("cores").facts.contains("quota"));
  add("sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes", "8000000000\n");
  add("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
  EXPECT_EQ(result_in_row("memory").facts["limit_bytes"], 8'000'000'000);
  EXPECT_EQ(result_in_row("cores").facts["quota"], 4);
}

TEST_F(MadeUpHost, TheDiskIsTriedAndLeftAsItWas) {
  EXPECT_TRUE(result_in_row("disk for runs").works());
  EXPECT_TRUE(fs::is_empty(root_.path()));
  add("runs");
  EXPECT_TRUE(contains(result_in_row("disk for runs").detail, {"runs: Not a directory"}));
}

}  // namespace
}  // namespace sinew::test
