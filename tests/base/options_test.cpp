#include "base/options.h"

#include "base/random.h"
#include "support/support.h"

namespace sinew::test {
namespace {

struct Inner {
  double rate = 0.5;
  std::array<double, 2> betas{0.9, 0.99};
  Json others = Json::object();

  void describe(Options& options) {
    options.add("rate", rate, "how fast").above(0);
    options.add("betas", betas, "two decays").at_most(1);
    options.rest(others);
  }
  bool operator==(const Inner&) const = default;
};

struct Outer {
  std::int64_t steps = 10;
  bool resume = false;
  std::string name;
  std::string mode = "fast";
  fs::path input;
  std::optional<std::vector<int>> episodes;
  std::map<std::string, std::string> rename_map;
  Inner inner;

  void describe(Options& options) {
    options.add("steps", steps, "how many").at_least(1).alias("n");
    options.add("resume", resume, "go on");
    options.add("name", name, "a label");
    options.add("mode", mode, "a choice").one_of({"fast", "slow"});
    options.add("input", input, "a file").positional();
    options.add("episodes", episodes, "which ones");
    options.add("rename_map", rename_map, "new names");
    options.group("inner", inner);
    options.unused("wandb", "read metrics.jsonl.");
    options.fixed("weighting", false, "leave it out.");
  }
  bool operator==(const Outer&) const = default;
};

Outer parse(const std::vector<std::string>& arguments) {
  Outer outer;
  Options options;
  outer.describe(options);
  options.parse(arguments);
  return outer;
}

Outer parse_file(const std::string& name, std::string_view text) {
  const TemporaryFolder folder;
  write_file(folder / name, text);
  return parse({"--config_path", folder / name});
}

TEST(Options, TakesFlagsAsPeopleTypeThem) {
  const Outer outer = parse({"--n", "100_000", "--resume", "file.txt", " ", "--name=a=b",
                             "--inner.rate=1e-4", "--inner.betas=(0.8, 0.9)", "--episodes=[0, 2.0]",
                             "--rename_map={a.x: b.y}", "--rename_map.c=d", "--inner.size.x=3"});
  EXPECT_EQ(outer.steps, 100000);
  EXPECT_TRUE(outer.resume);
  EXPECT_EQ(outer.input, "file.txt");
  EXPECT_EQ(outer.name, "a=b");
  EXPECT_EQ(outer.inner.rate, 1e-4);
  EXPECT_EQ(outer.inner.betas, (std::array{0.8, 0.9}));
  EXPECT_EQ(outer.episodes, (std::vector{0, 2}));
  EXPECT_EQ(outer.rename_map, (std::map<std::string, std::string>{{"a.x", "b.y"}, {"c", "d"}}));
  EXPECT_EQ(dump_json(outer.inner.others), R"({"size.x":"3"})");
  EXPECT_EQ(parse({"--episodes=None"}).episodes, std::nullopt);
}

TEST(Options, FilesAsPeopleSaveThemEqualTheFlags) {
  const Outer expected = parse({"--steps=7", "--resume=true", "--name=007", "--inner.rate=2"});
  EXPECT_EQ(parse_file("a.json",
                       "\xEF\xBB\xBF{\r\n\"steps\": 7.0, // why\r\n'resume': True,\r\n"
                       "\"name\": \"007\", \"inner\": {\"rate\": 2,}}"),
            expected);
  EXPECT_EQ(parse_file("a.yaml",
                       "\xEF\xBB\xBF---\r\nsteps: 7.0\r\nresume: yes\r\nname: 007\r\n"
                       "inner:\r\n  <<: {rate: 2}\r\n"),
            expected);
  EXPECT_EQ(parse_file("no_extension", "steps: 7\nresume: True\nname: '007'\ninner.rate: 2"),
            expected);
}

TEST(Options, FlagsOverrideTheFileWhereverTheyStand) {
  const TemporaryFolder folder;
  write_file(folder / "a.yaml", "steps: 3\nname: kept");
  const Outer outer = parse({"--steps=4", "--config_path", folder / "a.yaml"});
  EXPECT_EQ(outer.steps, 4);
  EXPECT_EQ(outer.name, "kept");
}

TEST(Options, MistakesAreUsageErrorsThatNameTheFlag) {
  const auto is_refused = [](const std::vector<std::string>& arguments,
                             std::initializer_list<std::string_view> parts) {
    EXPECT_THROW(parse(arguments), UsageError);
    EXPECT_TRUE(fails_with([&] { parse(arguments); }, parts));
  };
  is_refused({"--setps=3"}, {"--setps", "Did you mean --steps?"});
  is_refused({"--betas=[1,1]"}, {"Did you mean --inner.betas?"});
  is_refused({"--steps=0"}, {"--steps", "at least 1"});
  is_refused({"--steps=1.5"}, {"--steps", "whole number"});
  is_refused({"--steps"}, {"--steps needs a value"});
  is_refused({"--inner.rate=nan"}, {"finite"});
  is_refused({"--inner.betas=[0.5]"}, {"needs 2 values"});
  is_refused({"--inner.betas=[0.5,2]"}, {"at most 1"});
  is_refused({"--mode=quick"}, {"fast, slow"});
  is_refused({"--resume=maybe"}, {"true or false"});
  is_refused({"a", "b"}, {"\"b\""});
  is_refused({"--weighting=true"}, {"would change the result", "leave it out"});
  EXPECT_TRUE(fails_with([] { parse_file("a.yaml", "stepz: 1"); }, {"stepz", "a.yaml"}));
  EXPECT_TRUE(fails_with([] { parse_file("a.yaml", "steps: 1\nsteps: 2"); }, {"twice", "line 2"}));
}

TEST(Options, AnUnusedGroupWarnsOnce) {
  const CapturedLog log;
  EXPECT_EQ(parse({"--wandb.enable=true", "--wandb.project=x", "--weighting=False"}), Outer());
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(contains(log.warnings[0], {"--wandb.enable", "metrics.jsonl"}));
}

TEST(Options, HelpShowsEveryFlagWithItsDefault) {
  Outer outer;
  Options options;
  outer.describe(options);
  EXPECT_TRUE(contains(options.help(), {"--steps=INT", "how many (default: 10)", "--mode=fast|slow",
                                        "--inner.betas=LIST", "--wandb"}));
}

TEST(Options, SavedValuesReadBack) {
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    Random random(seed, "options");
    Outer outer{.steps = 1 + random.below(std::int64_t{1} << 62), .resume = seed % 2 == 0};
    for (int i = 0; i < 12; ++i) outer.name += static_cast<char>(1 + random.below(127));
    outer.rename_map[outer.name] = "True";
    outer.inner.rate = random.uniform(1e-9, 1);
    if (seed % 3 == 0) outer.episodes = {{static_cast<int>(random.below(99))}};
    Options options;
    outer.describe(options);
    EXPECT_EQ(parse_file("a.json", dump_json(options.to_json(), 2)), outer) << seed;
  }
}

}  // namespace
}  // namespace sinew::test
