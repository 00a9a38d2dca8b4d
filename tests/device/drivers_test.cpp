// Finding a vendor's driver, and what is said where there is none.

#include "device/drivers.h"

#include <c10/util/ScopeExit.h>

#include <cstdlib>

#include "device/ascend/releases.h"
#include "device/cuda.h"
#include "device/gpu.h"
#include "device/out_of_memory.h"
#include "support/support.h"

namespace sinew::test {
namespace {

TEST(Drivers, OneThatTheBuildLacksSaysHowToBuildForIt) {
  const std::map<std::string, std::string> recipes{
      {"cuda", "./run build"}, {"hcu", "--torch=DIR"}, {"npu", "--torch_npu=DIR"}};
  const std::vector<VendorSurvey> surveys = survey_vendors();
  ASSERT_EQ(surveys.size(), recipes.size());
  for (const VendorSurvey& survey : surveys) {
    if (survey.is_built) continue;
    const std::string& recipe = recipes.at(survey.device);
    EXPECT_TRUE(contains(survey.inventory.obstacle, {survey.vendor, recipe}));
    // Under ROCm, "cuda" is another name of "hcu".
    if (survey.device == "cuda" && built_in_driver() != nullptr) continue;
    for (const char* index : {"", ":3"}) {
      EXPECT_TRUE(
          fails_with([&] { open_device(survey.device + index); }, {recipe, "--policy.device=cpu"}));
    }
  }
}

TEST(Drivers, APluginThatDoesNotLoadIsAnError) {
  const TemporaryFolder folder;
  write_file(folder / "text.so", "not a library");
  const auto unset = c10::make_scope_exit([] { unsetenv(kDevicePluginVariable); });
  for (const char* name : {"absent.so", "text.so"}) {
    setenv(kDevicePluginVariable, (folder / name).c_str(), /*overwrite=*/1);
    EXPECT_TRUE(fails_with([] { open_device("npu"); }, {name, kDevicePluginVariable}));
    EXPECT_TRUE(fails_with([] { drivers_on_host(); }, {name}));
    EXPECT_TRUE(contains(survey_vendors().front().inventory.obstacle, {name}));
    EXPECT_TRUE(open_device("cpu").is_cpu());
  }
}

TEST(Drivers, CannBefore91IsTooOld) {
  for (const char* release : {"8.0.0", "8.3.RC1", "8.10.0", "9.0.0", "9.0"}) {
    EXPECT_TRUE(ascend::is_cann_too_old(release)) << release;
  }
  for (const char* release : {"9.1.0", "9.1.RC1", "10.0.0", "", "9", "9.", "V100R001"}) {
    EXPECT_FALSE(ascend::is_cann_too_old(release)) << release;
  }
}

TEST(Drivers, EachVendorsLackOfMemoryNamesItsOwnMonitor) {
  for (const auto& [message, monitor] : std::map<std::string, std::string>{
           {"NPU out of memory. Tried to allocate 2.00 GiB", "npu-smi"},
           {"HIP out of memory. Tried to allocate 2.00 GiB", "hy-smi"},
           {"CUDA error: out of memory", "nvidia-smi"}}) {
    const auto advice = explain_out_of_memory(c10::Error(message), "train");
    EXPECT_TRUE(contains(advice.value_or(""), {"--batch_size", monitor}));
  }
}

}  // namespace
}  // namespace sinew::test
