#include <gtest/gtest.h>

#include <numbers>
#include <regex>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "envs/libero/fingerprint.h"
#include "envs/libero/task.h"
#include "support/tiny_libero.h"

namespace sinew::libero {
namespace {

using test::fails_with;

std::string everything_text() { return read_file(test::fixture("libero_starts/everything.bddl")); }

std::string edited_task(std::string_view from, std::string_view to) {
  std::string text = everything_text();
  const std::size_t at = text.find(from);
  if (at == std::string::npos) fail("The task has no '{}'.", from);
  return text.replace(at, from.size(), to);
}

/// All but the positions.
std::string problem_summary(const Problem& problem) {
  std::string text = problem.name + "|" + problem.language;
  for (const Region& region : problem.regions) {
    text += fmt::format("|{} {} {} {}", region.name, region.ranges, region.yaw, region.rgba);
  }
  for (const Instance& object : problem.objects) text += "|" + object.name + ":" + object.category;
  for (const Fact& fact : problem.init) text += to_string(fact);
  for (const Fact& fact : problem.goal) text += to_string(fact);
  return text;
}

TEST(Bddl, ReadsEverySection) {
  const Problem problem = parse_bddl(everything_text(), "a.bddl");
  EXPECT_EQ(problem.name, "libero_tabletop_manipulation");
  EXPECT_EQ(problem.language, "put the soup away");
  ASSERT_EQ(problem.regions.size(), 7);
  EXPECT_EQ(problem.regions[0].name, "main_table_spots");
  EXPECT_EQ(problem.regions[0].ranges.at(2), (std::array{0.1, 0.2, 0.2, 0.3}));
  EXPECT_EQ(problem.regions[1].rgba, (std::array{1.0, 0.0, 0.0, 0.5}));
  EXPECT_EQ(problem.regions[3].yaw, (std::array{std::numbers::pi, 7 * std::numbers::pi / 8 + 0.1}));
  EXPECT_EQ(problem.fixtures.at(2).category, "flat_stove");
  EXPECT_EQ(problem.objects.at(0).category, "alphabet_soup");
  EXPECT_EQ(problem.objects.at(1).name, "alphabet_soup_2");
  EXPECT_EQ(problem.init.size(), 11);
  ASSERT_EQ(problem.goal.size(), 2);
  EXPECT_EQ(to_string(problem.goal[1]), "(Close wooden_cabinet_1)");
}

TEST(Bddl, ReadsAFileHoweverItWasSaved) {
  const std::string clean = everything_text();
  std::string utf16 = "\xFF\xFE";
  for (const char c : clean) utf16 += {c, '\0'};
  for (const std::string& text :
       {"\xEF\xBB\xBF" + replace_all(clean, "\n", "\r\n"), replace_all(clean, "\n", "\r"), utf16,
        replace_all(replace_all(clean, "\n", "; (é\n"), " ", "\t"), replace_all(clean, "e", "E"),
        replace_all(clean, " ", "\xC2\xA0")}) {
    const Problem problem = parse_bddl(text, "a.bddl");
    EXPECT_EQ(problem_summary(problem), problem_summary(parse_bddl(clean, "a.bddl")));
    EXPECT_EQ(problem.goal[0].position.line, 33);
    EXPECT_EQ(problem.goal[0].position.column, 15);
  }
}

struct TaskMistake {
  std::string from;
  std::string to;
  std::string place;
  std::string message;
};

TEST(Bddl, SaysWhereItIsMalformed) {
  const std::vector<TaskMistake> mistakes{
      {"cabinet_1))))", "cabinet_1)))", "2:1", "never closed"},
      {"robosuite)", "robosuite))", "4:3", "')' too many"},
      {"(define", "define", "2:1", "begins with '(define'"},
      {"robosuite", "igibson", "3:12", "Expected 'robosuite'"},
      {"Put the", "Süß (the)", "4:18", "Expected a word"},
      {"Put", "P\xFFt", "4:14", "UTF-8"},
      {"-0.42 0.3", "-0.42 O.3", "8:50", "Expected a number, but found 'o.3'"},
      {"-0.42 0.3", "-0.42 nan", "8:50", "Expected a number"},
      {"-0.42 0.3", "-0.42", "8:43", "a list of 3"},
      {"(:rgba", "(:colour", "7:71", "':colour'"},
      {"(top_region (:target wooden_cabinet_1))", "(top_region)", "11:5", "no (:target"},
      {"plate_1 - plate", "plate_1", "20:5", "no category"},
      {"plate_1 - plate", "ketchup_2 - ketchup", "20:17", "listed twice"},
      {"(Turnon", "(Ignite", "32:6", "'ignite'"},
      {"(On plate_1 main_table_spots)", "(On plate_1)", "28:5", "two arguments, but has 1"},
      {"(:goal", "(:init) (:goal", "33:3", "second ':init'"},
      {"(:goal", "(:requirements", "2:1", "no (:goal"},
      {"Put", std::string(100000, '('), "4:44", "nested"},
      {"Put", std::string(300, 'a'), "4:14", "256 bytes"},
      {"Put", replace_all(std::string(2000, ' '), " ", "a "), "4:3", "1024 entries"}};
  for (const TaskMistake& mistake : mistakes) {
    EXPECT_TRUE(fails_with([&] { parse_bddl(edited_task(mistake.from, mistake.to), "a.bddl"); },
                           {"a.bddl:" + mistake.place + ": ", mistake.message}));
  }
}

class OwnTask : public ::testing::Test {
 protected:
  Task read(const std::string& text, InitStates states = InitStates::kStored) {
    write_file(folder_ / "own.bddl", text, Durability::kProcess);
    return read_task(assets_, select_tasks((folder_ / "own.bddl").string(), {}).at(0), states);
  }

  test::TemporaryFolder folder_;
  LiberoAssets assets_ = find_libero_assets(test::tiny_libero_assets());
};

TEST_F(OwnTask, SaysWhereANameIsWrong) {
  const std::string close = "(Close wooden_cabinet_1)";
  const std::string on_plate = "(On akita_black_bowl_1 plate_1)";
  const std::vector<TaskMistake> mistakes{
      {"Tabletop_", "Table_", "2:18", "libero_study_tabletop_manipulation"},
      {"- ketchup", "- ketchop", "17:5", "Did you mean 'ketchup'?"},
      {"ketchup_1 -", "plate_1 -", "20:5", "second 'plate_1'"},
      {"-0.42 0.3 -0.4", "-0.4 0.3 -0.42", "8:5", "no area"},
      {close, "(Close plate_1)", "33:64", "cannot do that"},
      {close, "(On plate_2 ketchup_1)", "33:64", "Did you mean 'plate_1'?"},
      {close, "(In ketchup_1 plate_1)", "33:64", "In needs a region"},
      {close, "(On main_table_spots plate_1)", "33:64", "is a region"},
      {close, "(In plate_1 bowl_drainer_1_left_region)", "33:64", "target, 'bowl_drainer_1'"},
      {on_plate, "", "18:5", "has no place"},
      {on_plate, "(On akita_black_bowl_1 flat_stove_1)", "22:5", "Name one of the regions"},
      {on_plate, "(On akita_black_bowl_1 akita_black_bowl_1)", "22:5", "placed first"},
      {on_plate, "(On ketchup_1 plate_1)", "22:5", "a place already"},
      {on_plate, "(On flat_stove_1 plate_1)", "22:5", "A fixture can only"}};
  for (const TaskMistake& mistake : mistakes) {
    EXPECT_TRUE(fails_with([&] { read(edited_task(mistake.from, mistake.to)); },
                           {"own.bddl:" + mistake.place + ": ", mistake.message}));
  }
  EXPECT_TRUE(fails_with([&] { read(replace_all(everything_text(), "cook_region", "hob")); },
                         {"own.bddl:24:5: ", "flat_stove_1_cook_region"}));
}

TEST_F(OwnTask, NamesAMissingAssetAndItsSource) {
  EXPECT_TRUE(fails_with([&] { read(edited_task("- ketchup", "- milk")); },
                         {"stable_hope_objects/milk/milk.xml", "libero-assets"}));
}

TEST_F(OwnTask, TakesTheStatesBesideIt) {
  const std::string name = "libero_goal/turn_on_the_stove";
  const std::string text = read_file(assets_.bddl_files / (name + ".bddl"));
  EXPECT_FALSE(read(text).init_states.defined());
  fs::copy_file(assets_.init_files / (name + ".pruned_init"), folder_ / "own.pruned_init");
  EXPECT_EQ(read(text).init_states.size(0), 3);
  EXPECT_EQ(read(text).instruction, "tidy up");
  EXPECT_FALSE(read(text, InitStates::kSampled).init_states.defined());
  EXPECT_TRUE(fails_with([&] { read(everything_text()); }, {"own.pruned_init", "[3, 51]", "116"}));

  // LIBERO passes over a start that names no region, and the stored states place the object.
  const test::CapturedLog log;
  read(replace_all(text, "plate_1 main_table_plate", "plate_1 main_table_plat"));
  EXPECT_TRUE(test::contains(log.warnings.at(0), {"own.bddl:14:50: ", "'main_table_plate'?"}));
}

TEST_F(OwnTask, HasAFingerprintThatFollowsItsMeaning) {
  const auto fingerprint = [&](const std::string& text) {
    return own_task_fingerprints(std::vector{read(text)}).at("own/own");
  };
  const Json first = fingerprint(everything_text());
  EXPECT_EQ(fingerprint(edited_task("(:goal", "; Note\r\n(:GOAL")), first);
  EXPECT_NE(fingerprint(edited_task("(Close", "(Open")), first);
  EXPECT_NE(fingerprint(edited_task("-0.42", "-0.43")), first);
}

TEST_F(OwnTask, IsReadOrRefusedWithAPositionHoweverItIsDamaged) {
  const std::string clean = everything_text();
  const std::regex position(R"(own\.bddl:\d+:\d+: )");
  const test::CapturedLog log;
  int refused = 0;
  constexpr int kTrials = 600;
  for (int trial = 0; trial < kTrials; ++trial) {
    Random random(1, "bddl", trial);
    std::string text = clean;
    const auto at = static_cast<std::size_t>(random.below(std::ssize(text)));
    const auto length = static_cast<std::size_t>(1 + random.below(20));
    const std::string donor = clean.substr(random.below(std::ssize(clean)), length);
    if (trial % 4 == 0) text.erase(at, length);
    if (trial % 4 == 1) text[at] = static_cast<char>(random.below(256));
    if (trial % 4 == 2) text.replace(at, length, donor);
    if (trial % 4 == 3) text.insert(at, std::array{"()", " - ", " x ", "(())"}.at(random.below(4)));
    try {
      read(text);
    } catch (const Error& error) {
      ++refused;
      EXPECT_TRUE(std::regex_search(error.what(), position)) << trial << ": " << error.what();
    }
  }
  EXPECT_GT(refused, kTrials / 2);
  EXPECT_LT(refused, kTrials);
}

TEST(LiberoSuites, HaveLeRobotsIdsAndPrompts) {
  std::size_t count = 0;
  for (const std::string_view suite : suite_names()) count += select_tasks(suite, {}).size();
  EXPECT_EQ(count, 130);
  const auto tasks = select_tasks("libero_goal", std::vector<std::int64_t>{7, 0, 7});
  ASSERT_EQ(tasks.size(), 2);
  EXPECT_EQ(tasks[1].id, 7);
  const LiberoAssets assets = find_libero_assets(test::tiny_libero_assets());
  EXPECT_EQ(read_task(assets, tasks[1], InitStates::kStored).instruction, "turn on the stove");
  EXPECT_EQ(instruction_from_name(select_tasks("libero_90", {}).front().name),
            "close the top drawer of the cabinet");
}

TEST(LiberoSuites, ListTheRealOnes) {
  EXPECT_TRUE(fails_with([] { select_tasks("libero_objects", {}); },
                         {"Did you mean 'libero_object'?", "libero_spatial", "libero_90"}));
  EXPECT_TRUE(fails_with([] { select_tasks("libero_goal", std::vector<std::int64_t>{10}); },
                         {"no task 10", "0 to 9", "7  turn_on_the_stove"}));
  EXPECT_TRUE(fails_with([] { select_tasks("missing.bddl", {}); }, {"missing.bddl"}));
}

TEST(LiberoSuites, MayBeAFolder) {
  const test::TemporaryFolder folder;
  EXPECT_TRUE(fails_with([&] { select_tasks(folder.path().string(), {}); }, {"no .bddl file"}));
  for (const char* name : {"b.bddl", "a.BDDL", "._a.bddl", "b.init"}) {
    write_file(folder / "mine" / name, "", Durability::kProcess);
  }
  const auto tasks = select_tasks((folder / "mine/").string(), {});
  ASSERT_EQ(tasks.size(), 2);
  EXPECT_EQ(fmt::format("{} {} {}", tasks[1].suite, tasks[1].id, tasks[1].name), "mine 1 b");
  EXPECT_EQ(tasks[0].init_file, "");
  EXPECT_EQ(tasks[1].init_file, folder / "mine/b.init");
}

}  // namespace
}  // namespace sinew::libero
