#include "base/speedup_record.h"
#include "support/support.h"

namespace sinew::test {
namespace {

TEST(Speedups, TheRecordSaysWhatTheCodeDid) {
  SpeedupOptions choice;
  choice[Speedup::kFusedRope] = false;
  const ScopedSpeedups speedups(choice);
  rule_out_speedups(speedup_need::kCard);
  EXPECT_FALSE(applies(Speedup::kFusedRope));
  EXPECT_FALSE(applies(Speedup::kFusedNorm, false, "the rows are odd"));
  EXPECT_TRUE(applies(Speedup::kFusedNorm, true, "never said"));
  EXPECT_FALSE(applies(Speedup::kFrameCache, false, "there is no room"));

  Json record = speedup_record()["speedups"];
  EXPECT_EQ(applied_speedups(), std::vector<std::string_view>{"fused_norm"});
  EXPECT_EQ(record["fused_norm"]["except_where"], "the rows are odd");
  EXPECT_EQ(record["fused_rope"]["reason"], "it is switched off");
  EXPECT_EQ(record["frame_cache"]["reason"], "there is no room");
  EXPECT_TRUE(contains(dump_json(record["cuda_graphs"]), {"runs on the CPU"}));
  EXPECT_TRUE(contains(dump_json(record["skip_padding"]), {"nothing in this run uses it"}));
  select_speedups({});
  EXPECT_TRUE(applied_speedups().empty());
  EXPECT_EQ(why_ruled_out(Speedup::kCudaGraphs), "");
}

TEST(Speedups, OnlyOneThatIsNamedMustApply) {
  SpeedupOptions choice{.all = false};
  choice[Speedup::kCudaGraphs] = true;
  const ScopedSpeedups speedups(choice);
  EXPECT_TRUE(fails_with([] { require_named_speedups(); }, {"--opt.cuda_graphs=true"}));
  excuse_speedup(Speedup::kCudaGraphs, "its time will come");
  require_named_speedups();
  EXPECT_EQ(why_not_applied(Speedup::kCudaGraphs), "its time will come");
  EXPECT_TRUE(fails_with([] { rule_out_speedups(speedup_need::kCard); }, {"cuda_graphs", "CPU"}));

  inherit_speedups(choice);
  select_speedups(choice);
  EXPECT_TRUE(enabled(Speedup::kCudaGraphs));
  rule_out_speedups(speedup_need::kCard);
  require_named_speedups();
  EXPECT_EQ(settled_speedups()[Speedup::kCudaGraphs], true);
}

TEST(Speedups, FlagsOverrideARecipeAndThatAnEarlierRun) {
  const TemporaryFolder folder;
  SpeedupOptions written;
  written[Speedup::kFusedNorm] = written[Speedup::kFusedRope] = false;
  written[Speedup::kPrefetch] = true;
  write_speedup_recipe(folder / "recipe.json", written, "for a test");

  SpeedupOptions choice{.recipe = folder / "recipe.json"};
  choice[Speedup::kPrefetch] = choice[Speedup::kFrameCache] = false;
  inherit_speedups(choice);
  choice[Speedup::kFusedRope] = true;
  const ScopedSpeedups speedups(choice);
  EXPECT_FALSE(enabled(Speedup::kFusedNorm));
  EXPECT_TRUE(enabled(Speedup::kFusedRope));
  EXPECT_TRUE(is_asked_for(Speedup::kPrefetch));
  EXPECT_FALSE(enabled(Speedup::kFrameCache));
  EXPECT_TRUE(enabled(Speedup::kFastMatmul));
  EXPECT_TRUE(settled_speedups().recipe.empty());
}

TEST(Speedups, ABadRecipeIsRefusedWithItsCause) {
  const TemporaryFolder folder;
  const fs::path path = folder / "recipe.json";
  const auto read = [&] { return with_recipe_read({.recipe = path}); };
  EXPECT_TRUE(fails_with(read, {"recipe.json", "not a file"}));
  for (const auto& [text, cause] :
       {std::pair{R"({"version": 2})", "Update Sinew"},
        {R"({"steps": 5})", "--config_path"},
        {"[]", "not a recipe"},
        {R"({"version": 1, "opt": {"fused_nrom": false}})", "fused_norm"},
        {R"({"version": 1, "opt": {"recipe": "recipe.json"}})", "not an option"},
        {R"({"version": 1, "opt": {"prefetch": "maybe"}})", "prefetch"}}) {
    write_file(path, text);
    EXPECT_TRUE(fails_with(read, {"recipe.json", cause}));
  }
  write_file(path, "\xEF\xBB\xBF// mine\r\n{\"version\": 1, \"opt.all\": False,}\r\n");
  EXPECT_FALSE(read().all);
}

}  // namespace
}  // namespace sinew::test
