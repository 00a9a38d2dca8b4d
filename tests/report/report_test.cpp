#include "report/report.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "base/random.h"
#include "base/speedup_record.h"
#include "cli/commands.h"
#include "eval/results.h"
#include "report/chart.h"
#include "report/pairing.h"
#include "report/run.h"
#include "support/support.h"
#include "train/profile/summary.h"

namespace sinew {
namespace {

constexpr std::string_view kHostileText = R"(</td><script>alert("x")</script> & 'é红' {})";

std::string report_of(const fs::path& folder) { return render_report(std::array{folder}); }

std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

void write_training(const fs::path& folder, int steps) {
  std::string lines;
  for (int step = 1; step <= steps; ++step) {
    lines += fmt::format("{{\"step\": {}, \"loss\": {}, \"samples_per_s\": 1234.4}}\n", step,
                         2.0 / step);
  }
  lines += fmt::format("{{\"step\": {}, \"eval_loss\": 0.0625, \"pc_success\": 75}}\n", steps);
  write_file(folder / "metrics.jsonl", lines, Durability::kProcess);
}

/// Every episode is filmed, and the last `failures` fail.
void write_evaluation(const fs::path& folder, int episodes, int failures,
                      std::string_view instruction = "pick up the red cube",
                      std::size_t video_bytes = 8) {
  EvalResults results{.protocol = {{"env", {{"type", instruction}}}}};
  for (int i = 0; i < episodes; ++i) {
    const fs::path video = folder / fmt::format("videos/tabletop_0/eval_episode_{}.mp4", i);
    write_file(video, "....ftyp", Durability::kProcess);
    fs::resize_file(video, video_bytes);
    results.episodes.push_back({.task_group = "tabletop",
                                .episode = i,
                                .instruction = std::string(instruction),
                                .success = i < episodes - failures,
                                .steps = 9,
                                .outcome = {{"lifted", instruction}},
                                .video = video});
  }
  write_results(folder, results);
}

void write_demo(const fs::path& folder, std::string_view text) {
  write_training(folder / "train", 20);
  write_json(folder / "train/checkpoints/last/pretrained_model/train_config.json",
             {{"policy", {{text, text}}}});
  write_evaluation(folder / "eval", 20, 2, text);
  write_evaluation(folder / "eval_swapped", 10, 9, text);
  const Json stage = {
      {"name", text}, {"command", fmt::format("sinew train {}", text)}, {"seconds", 65}};
  write_json(folder / "demo.json", {{"version", 1}, {"stages", Json::array({stage})}});
}

/// The coordinates of the first shape of this kind: x, y, x, y, ...
std::vector<double> shape_points(const std::string& markup, std::string_view shape) {
  const std::string opening = fmt::format("<{} points=\"", shape);
  std::string list = markup.substr(markup.find(opening) + opening.size());
  list.resize(list.find('"'));
  std::ranges::replace(list, ',', ' ');
  std::istringstream stream(list);
  std::vector<double> numbers;
  for (std::string word; stream >> word;) numbers.push_back(std::stod(word));
  return numbers;
}

std::string chart_of(const report::Curve& curve, report::Scale scale) {
  return report::line_chart("", std::array{report::Line{.points = curve}}, scale).markup;
}

TEST(Report, ShowsEveryPartOfADemoWithoutTheNetwork) {
  const test::TemporaryFolder folder;
  write_demo(folder.path(), "lift it");
  const std::string page = report_of(folder.path());
  // Wilson's intervals: 69.9 to 97.2 for 18 of 20, and 1.8 to 40.4 for 1 of 10.
  EXPECT_TRUE(test::contains(
      page, {"<strong>90%", "70–97%", "<strong>10%", "2–40%", "<strong>0.1<", "<strong>0.0625<",
             "<strong>1,234<", "Rollout success", "sinew</span><span> train", "lifted: lift it",
             "1m05s", "env.type", "policy.lift it", "12 of the 20 videos"}));
  EXPECT_EQ(occurrences(page, R"(src="data:video/mp4;base64,Li4uLmZ0eXA=")"), 12 + 4);
  EXPECT_EQ(occurrences(page, "src="), 12 + 4);
  EXPECT_EQ(occurrences(page, "//") + occurrences(page, "href") + occurrences(page, "url("), 0);
  EXPECT_LT(page.find("episode 19,"), page.find("episode 0,")) << "failures come first";
}

TEST(Report, KeepsUsersTextAsText) {
  const test::TemporaryFolder folder;
  write_demo(folder / "<script>", kHostileText);
  write_training(folder / "other", 3);
  for (const std::string& page :
       {report_of(folder / "<script>"),
        render_report(std::array{folder / "<script>", folder / "other"})}) {
    EXPECT_EQ(occurrences(page, "<script"), 0);
    EXPECT_EQ(occurrences(page, R"("x")"), 0);
    EXPECT_TRUE(
        test::contains(page, {"alert(&#34;x&#34;)&#60;/script&#62; &#38; &#39;é红&#39; {}"}));
  }
}

TEST(Report, DrawsSeveralRunsInOneChartAndTellsNamesakesApart) {
  const test::TemporaryFolder folder;
  write_training(folder / "a/train", 5);
  write_training(folder / "b/train", 7);
  const std::string page = render_report(std::array{folder / "a/train", folder / "b/train"});
  EXPECT_TRUE(test::contains(
      page, {"a/train, validation", "b/train, validation", "<b>0.4</b>", "<b>75%</b>"}));
  EXPECT_EQ(occurrences(page, "<svg"), 3);
  EXPECT_EQ(occurrences(page, "<polyline"), 8);
}

TEST(Report, ReadsAnEvaluationInLeRobotsLayoutAlone) {
  const test::TemporaryFolder folder;
  write_evaluation(folder / "old", 4, 1);
  fs::remove(folder / "old/eval_details.json");
  fs::rename(folder / "old", folder / "moved");
  const std::string page = report_of(folder / "moved");
  EXPECT_TRUE(test::contains(page, {"<strong>75%", "tabletop_0"}));
  EXPECT_EQ(occurrences(page, "<video"), 4);
}

TEST(Report, BoundsItsVideosAndOutlivesMissingOnes) {
  const test::TemporaryFolder folder;
  write_evaluation(folder.path(), 5, 0, "lift", (kReportVideoBytes / 2) + 1);
  fs::remove(folder / "videos/tabletop_0/eval_episode_0.mp4");
  write_file(folder / "videos/tabletop_0/eval_episode_1.mp4", "some other file");
  const test::CapturedLog log;
  const std::string page = report_of(folder.path());
  EXPECT_EQ(occurrences(page, "<video"), 1);
  EXPECT_EQ(occurrences(page, "1 of the 5 videos"), 1);
  EXPECT_EQ(log.warnings.size(), 2);
}

/// Two suites of `tasks` tasks with ten filmed episodes each, of which those that `fails` names
/// fail.
void write_suites(const fs::path& folder, int tasks, bool (*fails)(int task, int episode),
                  const Json& protocol = {{"seed", 1000}}) {
  EvalResults results{.protocol = protocol};
  const fs::path video = folder / "videos/all.mp4";
  write_file(video, "....ftyp", Durability::kProcess);
  for (int task = 0; task < 2 * tasks; ++task) {
    for (int i = 0; i < 10; ++i) {
      results.episodes.push_back({.task_group = task < tasks ? "goal" : "<long>",
                                  .task_id = task % tasks,
                                  .episode = i,
                                  .seed = protocol["seed"].get<std::uint64_t>() + i,
                                  .instruction = fmt::format("do <{}>", task),
                                  .success = !fails(task, i),
                                  .video = video,
                                  .fault = fails(task, i) && i == 9 ? "<diverged>" : ""});
    }
  }
  write_results(folder, results);
}

TEST(Report, TabulatesSuitesAndTasksAndLeadsWithEachTasksFailures) {
  const test::TemporaryFolder folder;
  write_suites(folder.path(), 3, [](int task, int episode) { return episode >= 10 - task; });
  const std::string page = report_of(folder.path());
  // Wilson's intervals: 74.4 to 96.5 for 27 of 30, and 23.7 to 76.3 for 5 of 10.
  EXPECT_TRUE(test::contains(page, {"27 / 30", "74–97%", "5 / 10", "24–76%", "45 / 60",
                                    "5 with a fault", "Failed episodes (15)"}));
  EXPECT_EQ(occurrences(page, "<long>") + occurrences(page, "<diverged>"), 0);
  EXPECT_EQ(occurrences(page, ">failure<"), 9);
  EXPECT_LT(page.rfind(">failure<"), page.find(">success<"));
  EXPECT_LT(page.find("_2, episode 5"), page.find("goal_2, episode 9"));

  write_suites(folder.path(), 150, [](int, int episode) { return episode > 4; });
  EXPECT_LT(report_of(folder.path()).size(), 150'000);
}

TEST(Report, ComparesTwoEvaluationsStartByStart) {
  const test::TemporaryFolder folder;
  const auto compare = [&] { return render_report(std::array{folder / "a", folder / "b"}); };
  const auto fails_late = [](int, int episode) { return episode > 6; };
  write_suites(folder / "a", 2, fails_late);
  write_suites(folder / "b", 3, [](int task, int episode) { return task == 0 && episode == 0; });
  std::string page = compare();
  // Twelve against one: p = 2 (1 + 13) / 2^13.
  EXPECT_TRUE(
      test::contains(page, {"<strong>+27.5", "40 paired", "B is ahead", "p = 0.0034",
                            "only A succeeds in 1, only B in 12", "<b>+20</b>", "<b>+30</b>",
                            "0 episodes of A, and 20 of B", "6 of these 13"}));
  EXPECT_EQ(occurrences(page, R"(class="pair")"), 6);
  EXPECT_EQ(occurrences(page, "card warning") + occurrences(page, "<long>"), 0);

  write_suites(folder / "b", 2, fails_late, {{"seed", 1000}, {"cpu", "x"}, {"env", {{"fps", 5}}}});
  page = compare();
  EXPECT_TRUE(test::contains(
      page, {"protocols differ", "env.fps</code> is none in A, and 5 in B", "Undecided", "p = 1"}));
  EXPECT_EQ(occurrences(page, "<code>"), 1);
  write_suites(folder / "b", 2, fails_late, {{"seed", 1001}});
  EXPECT_TRUE(test::contains(compare(), {"No start is in both", "seed</code> is 1000"}));
  fs::remove(folder / "b/eval_details.json");
  const test::CapturedLog log;
  EXPECT_TRUE(test::contains(compare(), {"A protocol is unknown", "40 paired"}));
}

TEST(Pairing, MatchesPublishedValues) {
  // Fagerland, Lydersen and Laake (2014), Statistics in Medicine 33: airway hyper-responsiveness.
  const report::PairCounts counts{.both = 1, .only_first = 7, .only_second = 1, .neither = 12};
  EXPECT_NEAR(report::paired_interval(counts)[0], -0.507, 5e-4);
  EXPECT_NEAR(report::paired_interval(counts)[1], -0.026, 5e-4);
  EXPECT_NEAR(report::mcnemar_p(counts), 0.070, 5e-4);
  // Newcombe (1998), Statistics in Medicine 17, method 10.
  const report::PairCounts correlated{
      .both = 20, .only_first = 2, .only_second = 12, .neither = 16};
  EXPECT_NEAR(report::paired_interval(correlated)[0], 0.0562, 5e-5);
  EXPECT_NEAR(report::paired_interval(correlated)[1], 0.3292, 5e-5);
  // scipy.stats.binomtest(1400, 2900).
  EXPECT_NEAR(report::mcnemar_p({.only_first = 1400, .only_second = 1500}), 0.065987, 1e-6);
}

TEST(Report, ReadsMetricsAfterAResumeAndAKill) {
  const test::TemporaryFolder folder;
  write_file(folder / "metrics.jsonl",
             "\xEF\xBB\xBF{\"step\": 1, \"loss\": 9}\r\n{\"step\": 2, \"loss\": 8}\r\n\r\n"
             "{\"step\": 3, \"loss\": 7}\n{\"step\": 2.0, \"loss\": 6, \"note\": \"resumed\"}\n"
             "{\"step\": 3, \"loss\": NaN}\n{\"step\": 4, \"loss\": null}\n{\"step\": 5, \"lo");
  const test::CapturedLog log;
  const report::Curve loss = report::read_run(folder.path()).curve("loss");
  ASSERT_EQ(loss.size(), 2);
  EXPECT_EQ(loss[1].step, 2);
  EXPECT_EQ(loss[1].value, 6);
  ASSERT_EQ(log.warnings.size(), 1);
  EXPECT_TRUE(test::contains(log.warnings[0], {"line 8"}));
}

TEST(Report, NamesWhatIsWrongWithAFolder) {
  const test::TemporaryFolder folder;
  const auto render = [&] { report_of(folder / "run"); };
  EXPECT_TRUE(test::fails_with(render, {"run", "not a folder"}));
  write_file(folder / "run/metrics.jsonl", "");
  EXPECT_TRUE(test::fails_with(render, {"nothing to report"}));
  write_file(folder / "run/eval_journal.jsonl", "");
  EXPECT_TRUE(test::fails_with(render, {"no results yet", "repeat its command"}));
  write_file(folder / "run/metrics.jsonl", "{\"step\": 1, \"lo\n{\"step\": 2}\n");
  EXPECT_TRUE(test::fails_with(render, {"metrics.jsonl", "line 1"}));

  write_evaluation(folder / "run", 1, 0);
  Json details = read_json(folder / "run/eval_details.json");
  details["episodes"][0]["video"] = "../secret.mp4";
  write_json(folder / "run/eval_details.json", details);
  EXPECT_TRUE(test::fails_with(render, {"eval_details.json", "leaves the folder"}));
  details["version"] = 2;
  write_json(folder / "run/eval_details.json", details);
  EXPECT_TRUE(test::fails_with(render, {"eval_details.json", "version 2"}));
}

TEST(Report, TheCommandWritesBesideTheRunAndOverwritesOnlyPages) {
  const test::TemporaryFolder folder;
  write_training(folder.path(), 3);
  const std::string metrics = read_file(folder / "metrics.jsonl");
  const test::CapturedLog log;
  std::vector<std::string> arguments = {"report", folder.path().string()};
  EXPECT_EQ(run_program(arguments), 0);
  EXPECT_EQ(run_program(arguments), 0);
  EXPECT_EQ(read_file(folder / "report.html"), report_of(folder.path()));
  arguments.push_back("--output=" + (folder / "metrics.jsonl").string());
  EXPECT_EQ(run_program(arguments), 2);
  EXPECT_EQ(read_file(folder / "metrics.jsonl"), metrics);
}

TEST(Chart, ALongCurveHasFewPointsAndKeepsItsSpike) {
  report::Curve curve;
  for (int step = 0; step < 100'000; ++step) {
    curve.push_back({.step = static_cast<double>(step), .value = step == 777 ? 100.0 : 0.0});
  }
  const std::string chart = chart_of(curve, report::Scale::kFromZero);
  const std::vector<double> line = shape_points(chart, "polyline");
  EXPECT_EQ(line.size(), 2 * report::kMaxChartPoints);
  EXPECT_GT(line[3], 200) << "the mean stays near the bottom";
  EXPECT_EQ(std::ranges::min(shape_points(chart, "polygon")), 10) << "the band reaches the top";
}

TEST(Chart, AnyCurveStaysInsideThePicture) {
  for (int trial = 0; trial < 300; ++trial) {
    Random random(1, "charts", trial);
    const double size = trial % 10 == 0 ? 0 : std::pow(10.0, random.uniform(-90, 90));
    const double spread = std::pow(10.0, static_cast<double>(random.below(8))) - 1;
    report::Curve curve(1 + random.below(4));
    double step = -1;
    for (report::Point& point : curve) {
      step += static_cast<double>(1 + random.below(trial % 2 == 0 ? 2 : 1'000'000));
      const double offset = trial % 7 == 0 ? -0.5 : 0;
      point = {.step = step,
               .value = size * (1 + (spread * (std::pow(random.uniform(), 9) + offset)))};
    }
    const std::string chart = chart_of(curve, static_cast<report::Scale>(trial % 3));
    const std::vector<double> points = shape_points(chart, "polyline");
    ASSERT_EQ(points.size(), 2 * curve.size());
    for (std::size_t i = 0; i < points.size(); ++i) {
      ASSERT_TRUE(points[i] >= 0 && points[i] <= (i % 2 == 0 ? 500 : 250)) << chart;
    }
    const std::size_t ticks = occurrences(chart, R"(class="grid")");
    ASSERT_TRUE(ticks >= 2 && ticks <= 10) << chart;
  }
}

TEST(Resources, ThePageShowsTheProfileRanksDatasetsMemoryAndSpeedups) {
  const test::TemporaryFolder run;
  const std::string text(kHostileText);
  const Json line{{"step", 1},           {"samples_per_s", 9}, {"loss/" + text, 1},
                  {"eval_loss/left", 2}, {"ranks", 2},         {"parallel", "fsdp"}};
  write_file(run / "metrics.jsonl", dump_json(line) + "\n");
  const Json rank = profile::describe_rank(
      {.steps = 1,
       .times = {.phases = {{"data", 30'000'000}, {"forward", 70'000'000}},
                 .blocks = {{text, {{"forward", 1}}}},
                 .operators = {{text, {.total = {1, 1}, .by_shapes = {{"[3, 4]", {1, 1}}}}}}},
       .flops = 1'000'000'000,
       .matrix_rate = 40});
  Json summary = profile::summarize(std::array{rank, rank}, 4, 6, {});
  write_json(run / "profile_summary.json", summary);
  write_json(run / "speedups.json", speedup_record());
  write_json(run / "memory.json",
             {{"version", 1}, {"expected_bytes", 4e9}, {"parts", {{text, 1e9}}}});
  const std::string page = report_of(run.path());
  EXPECT_TRUE(test::contains(
      page, {"2 ranks, fsdp", "Loss by dataset", "left, validation", "10 of 40 GFLOP/s",
             "Waiting for data<strong>30%", "<code>--threads</code>", "[3, 4]", "slowest first",
             "4.0 GB expected", "fused_attention"}));
  EXPECT_EQ(occurrences(page, "<script"), 0);

  summary.erase("phases_ms");
  write_json(run / "profile_summary.json", summary);
  EXPECT_TRUE(
      test::fails_with([&] { report_of(run.path()); }, {"profile_summary.json", "phases_ms"}));
}

TEST(Html, EncodesBase64AsRfc4648Does) {
  EXPECT_EQ(report::data_url("a/b", "foob").markup, "data:a/b;base64,Zm9vYg==");
  EXPECT_EQ(report::data_url("a/b", "foobar").markup, "data:a/b;base64,Zm9vYmFy");
  EXPECT_EQ(report::data_url("a/b", "\xFB\xFF").markup, "data:a/b;base64,+/8=");
}

}  // namespace
}  // namespace sinew
