#include <cstdlib>
#include <iterator>
#include <sstream>

#include "api/predicted.h"
#include "base/system.h"
#include "base/text.h"
#include "support/tiny_pi05.h"

namespace sinew::test {
namespace {

Finished run_command(const std::vector<std::string>& words) {
  const TemporaryFolder folder;
  std::string line;
  for (const std::string& word : words) line += shell_quote(word) + " ";
  line += fmt::format(">{0}/out 2>{0}/err", shell_quote(folder.path().string()));
  const int status = std::system(line.c_str());  // NOLINT(cert-env33-c,bugprone-command-processor)
  return {WEXITSTATUS(status), read_file(folder / "out"), read_file(folder / "err")};
}

std::string output_of(const std::vector<std::string>& words) {
  const Finished run = run_command(words);
  if (run.status != 0) fail("{} failed:\n{}{}", words, run.out, run.err);
  return run.out;
}

/// A path within a real `cmake --install`, which is made once.
std::string installed(const fs::path& relative) {
  static const TemporaryFolder prefix;
  if (fs::is_empty(prefix.path())) {
    output_of({SINEW_CMAKE, "--install", SINEW_BUILD_TREE, "--prefix", prefix.path()});
  }
  return prefix / relative;
}

void expect_example_to_work(const std::string& compiler) {
  const TemporaryFolder tree;
  output_of({SINEW_CMAKE, "-G", SINEW_GENERATOR, "-S", installed("share/sinew/examples/embed"),
             "-B", tree.path(), "-DCMAKE_PREFIX_PATH=" + installed(""),
             "-DCMAKE_CXX_COMPILER=" + compiler, "-DCMAKE_CXX_STANDARD=17",
             "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"});
  output_of({SINEW_CMAKE, "--build", tree.path()});

  const TinyCheckpoint checkpoint;
  std::istringstream printed(output_of({tree / "embed", checkpoint.path(), "--seed=5"}));
  const std::vector<float> values(std::istream_iterator<float>(printed), {});
  Batch input{.task = {"pick up the red cube"}};
  input.tensors[kState] = at::zeros({1, 7});
  for (const std::string camera : {"wrist", "side", "front"}) {
    input.tensors["observation.images." + camera] = at::full({1, 12, 12, 3}, 128, at::kByte);
  }
  EXPECT_TRUE(close(at::tensor(values).reshape({10, 5}).slice(0, 0, 3),
                    predicted(checkpoint.path(), input, 5).slice(0, 0, 3), 1e-6, 1e-5));

  const Finished refused = run_command({tree / "embed", checkpoint.path() / "absent"});
  EXPECT_EQ(refused.status, 1);
  EXPECT_TRUE(contains(refused.err, {"absent"}));
}

TEST(Installed, TheExampleGivesTheActionsOfPredict) { expect_example_to_work(SINEW_CXX_COMPILER); }

TEST(Installed, TheExampleBuildsWithTheSystemsCompiler) {
  if (!fs::exists("/usr/bin/g++")) GTEST_SKIP() << "There is no /usr/bin/g++.";
  expect_example_to_work("/usr/bin/g++");
}

// A line may be added to that file. Taking one away breaks the programs of earlier releases.
TEST(Installed, TheLibraryExportsItsInterfaceAndNothingElse) {
  std::istringstream listed(output_of(
      {SINEW_NM, "--dynamic", "--defined-only", "--portability", installed("lib/libsinew.so")}));
  std::set<std::string> names;
  for (std::string line; std::getline(listed, line);) {
    const std::string name = line.substr(0, line.find_first_of("@ "));
    EXPECT_TRUE(name == "SINEW_1" || name.find("N5sinew2v1") < 5 ||
                name.starts_with("_ZNK5sinew2v1"))
        << name;
    // Which inline functions get a weak symbol is up to the compiler.
    if (line.find(" T ") != std::string::npos) names.insert(name);
  }
  EXPECT_EQ(fmt::format("{}\n", fmt::join(names, "\n")), read_file(fixture("library_symbols.txt")));
}

TEST(Installed, HoldsTheProgramAndItsFiles) {
  EXPECT_TRUE(contains(output_of({installed("bin/sinew"), "--version"}),
                       {fmt::format("sinew {}\n", version()), "LibTorch: 2.", "devices: cpu"}));
  EXPECT_TRUE(fs::exists(installed("share/sinew/recipes/tabletop_reach.yaml")));
  EXPECT_TRUE(fs::exists(installed("share/sinew/LICENSE")));
  for (const char* script : {"bash-completion/completions/sinew", "zsh/site-functions/_sinew",
                             "fish/vendor_completions.d/sinew.fish"}) {
    EXPECT_TRUE(contains(read_file(installed(fs::path("share") / script)), {"policy.path"}));
  }
}

}  // namespace
}  // namespace sinew::test
