#include <algorithm>
#include <cstdlib>

#include "support/markdown.h"
#include "support/ranks.h"

namespace sinew::test {
namespace {

/// Types each line into an interactive bash, in a folder with a few files, and gives the arguments
/// that `sinew` was then called with.
std::vector<std::string> type_into_bash(const std::vector<std::string>& lines) {
  const TemporaryFolder folder;
  write_file(folder / "completion.sh", run_sinew({"completion", "bash"}).out);
  fs::create_directories(folder / "my data/meta");
  write_file(folder / "recipe.yaml", "");
  write_file(folder / "keys", fmt::format("source completion.sh\nsinew() {{ echo \"$*\"; }}\n{}\n",
                                          fmt::join(lines, "\n")));
  const std::string command = fmt::format(
      "cd {} && TERM=xterm INPUTRC=/dev/null HISTFILE= setsid -w bash --norc -i "
      "<keys >called 2>screen",
      shell_quote(folder.path().string()));
  // NOLINTNEXTLINE(bugprone-command-processor): the shell is what is being tested.
  EXPECT_EQ(std::system(command.c_str()), 0) << read_file(folder / "screen");
  return split_at(read_file(folder / "called"), '\n');
}

TEST(Completion, TabCompletesInBash) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"tr\t", "train"},
      {"dataset ch\t", "dataset check"},
      {"completion z\t", "completion zsh"},
      {"train --batch\t4", "train --batch_size=4"},
      {"dataset info --js\t", "dataset info --json"},
      {"dataset info --json=f\t", "dataset info --json=false"},
      {"train --parallel=z\t", "train --parallel=zero2"},
      {"train --parallel f\t--ste\t", "train --parallel fsdp --steps="},
      {"eval --env.type=hov\t--env.motor\t", "eval --env.type=hover --env.motor_lag_s="},
      {"eval --env.type=aloha --env.task=AlohaT\t",
       "eval --env.type=aloha --env.task=AlohaTransferCube-v0"},
      {"opt verify --policy.kl\t", "opt verify --policy.kl_weight="},
      {"train --config_path=rec\t", "train --config_path=recipe.yaml"},
      {"train --dataset.root=my\tm\t", "train --dataset.root=my data/meta/"},
      {"dataset info my\t", "dataset info my data/"},
      // Another type's flag, another command's, an ignored one, and no path for a number.
      {"train --policy.type pi05 --policy.kl\t", "train --policy.type pi05 --policy.kl"},
      {"report --ste\t", "report --ste"},
      {"train --num_w\t", "train --num_w"},
      {"train --steps=rec\t", "train --steps=rec"},
  };
  std::vector<std::string> typed;
  std::vector<std::string> expected;
  for (const auto& [keys, result] : cases) {
    typed.push_back("sinew " + keys);
    expected.push_back(result);
  }
  EXPECT_EQ(type_into_bash(typed), expected);
}

TEST(Completion, AnotherShellIsRefusedWithTheChoices) {
  const Finished finished = run_sinew({"completion", "tcsh"});
  EXPECT_EQ(finished.status, 2);
  EXPECT_TRUE(contains(finished.err, {"bash, zsh, fish", "tcsh"}));
}

}  // namespace
}  // namespace sinew::test
