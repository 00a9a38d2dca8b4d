#include "storage/wheel.h"

#include "base/text.h"
#include "storage/checksum.h"
#include "storage/mock_hub.h"

namespace sinew::test {
namespace {

/// The only pip on the PATH is a script, which notes its arguments and copies a wheel.
class Wheel : public ::testing::Test {
 protected:
  Wheel() {
    variables_.set("XDG_CACHE_HOME", folder_ / "my cache");
    variables_.set("PATH", folder_ / "bin");
    Checksum checksum(Checksum::Kind::kSha256);
    checksum.add(read_file(fixture("saved/toy.whl")));
    request_.sha256 = checksum.finish();
  }

  void install_pip(std::string_view download) const {
    write_file(
        folder_ / "bin/pip",
        fmt::format("#!/bin/sh\n[ \"$1\" = download ] || exit 0\necho \"$@\" >> {}\n"
                    "for word; do case $word in --dest=*) to=${{word#*=}};; esac; done\n{}\n",
                    shell_quote((folder_ / "calls").string()), download));
    fs::permissions(folder_ / "bin/pip", fs::perms::owner_all);
  }

  void install_working_pip() const {
    install_pip(fmt::format("/bin/cp {} \"$to\"", shell_quote(fixture("saved/toy.whl").string())));
  }

  [[nodiscard]] std::vector<std::string> cached_files() const {
    std::vector<std::string> names;
    for (const auto& [path, bytes] : MockHub::files_of(folder_ / "my cache/sinew/wheels")) {
      names.push_back(path);
    }
    return names;
  }

  TemporaryFolder folder_;
  ScopedVariables variables_;
  CapturedLog log_;
  WheelRequest request_{.package = "toy", .version = "1.0", .folders = {"toy/data"}};
};

TEST_F(Wheel, IsDownloadedOnceAndOnlyTheWantedFoldersAreKept) {
  install_working_pip();
  write_file(folder_ / "my cache/sinew/wheels/toy-1.0.incomplete/left.whl", "by a killed run");
  const fs::path unpacked = fetch_from_wheel(request_);
  EXPECT_EQ(read_file(unpacked / "toy/data/deep/a.txt"), std::string(100, 'a'));
  EXPECT_EQ(cached_files(),
            (std::vector<std::string>{"toy-1.0.lock", "toy-1.0/toy/data/deep/a.txt"}));
  EXPECT_TRUE(contains(read_file(folder_ / "calls"), {"--only-binary=:all:", "toy==1.0"}));

  fs::remove(folder_ / "bin/pip");
  EXPECT_EQ(fetch_from_wheel(request_), unpacked);
}

TEST_F(Wheel, AFailureNamesItsCauseAndLeavesNothing) {
  const auto fetch = [&] { fetch_from_wheel(request_); };
  EXPECT_TRUE(fails_with(fetch, {"toy==1.0", "no pip", "python3-pip"}));
  install_pip("exit 1");
  EXPECT_TRUE(fails_with(fetch, {"could not download toy==1.0", "pip config list"}));
  install_pip("echo other > \"$to/toy.whl\"");
  EXPECT_TRUE(fails_with(fetch, {"toy.whl", request_.sha256, "discarded"}));
  EXPECT_EQ(cached_files(), std::vector<std::string>{"toy-1.0.lock"});
}

}  // namespace
}  // namespace sinew::test
