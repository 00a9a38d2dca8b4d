#include "report/report.h"

#include <functional>
#include <map>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "base/text.h"
#include "report/bucket_run.h"
#include "report/sections.h"
#include "report/style.h"
#include "storage/object_url.h"

namespace sinew {
namespace {

using report::Html;
using report::html;
using report::Run;

Run read_run_anywhere(const fs::path& folder) {
  if (!is_object_url(folder.native())) return report::read_run(folder);
  const fs::path copy = report::fetch_run(folder);
  const ObjectUrl url = parse_object_url(folder.native(), "The run");
  try {
    Run run = report::read_run(copy);
    if (url.key.empty()) run.name = url.bucket;
    return run;
  } catch (const Error& error) {
    throw Error(replace_all(error.what(), copy.native(), url.text()));
  }
}

/// Runs whose folders have the same name go by the paths that were given.
std::vector<Run> read_runs(std::span<const fs::path> folders) {
  std::vector<Run> runs;
  std::map<std::string, int> uses;
  for (const fs::path& folder : folders) ++uses[runs.emplace_back(read_run_anywhere(folder)).name];
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (uses[runs[i].name] > 1) runs[i].name = folders[i].string();
  }
  return runs;
}

Html section(std::string_view title, const Html& contents) {
  if (contents.markup.empty()) return {};
  return html("<section><h2>{}</h2>\n{}</section>\n", title, contents);
}

/// Each run's `part`, under its name if there are several.
Html for_each_run(std::span<const Run> runs, const std::function<Html(const Run&)>& part) {
  Html parts;
  for (const Run& run : runs) {
    const Html contents = part(run);
    if (runs.size() > 1 && !contents.markup.empty()) parts += html("<h3>{}</h3>", run.name);
    parts += contents;
  }
  return parts;
}

}  // namespace

std::string render_report(std::span<const fs::path> folders) {
  if (folders.empty() || folders.size() > kMaxReportRuns) {
    fail_usage("A report shows 1 to {} runs, not {}.", kMaxReportRuns, folders.size());
  }
  const std::vector<Run> runs = read_runs(folders);
  const bool is_pair = runs.size() == 2 && runs[0].evaluation && runs[1].evaluation;
  const std::size_t pair_bytes = is_pair ? kReportVideoBytes / 2 : 0;
  const auto videos = [&](const Run& run) {
    return report::episode_videos(run, (kReportVideoBytes - pair_bytes) / runs.size());
  };
  Html body = report::headline_figures(runs);
  if (is_pair) {
    body += section("On the same starts", report::paired_comparison(runs[0], runs[1], pair_bytes));
  }
  body += section("Success", for_each_run(runs, report::success_by_instruction));
  body += section("Flight paths", for_each_run(runs, report::flight_paths));
  body += section("Episodes", for_each_run(runs, videos));
  body += section("Training", report::training_charts(runs));
  body += section("Profile", for_each_run(runs, report::profile_summary));
  body += section("Memory and speed-ups", for_each_run(runs, report::memory_and_speedups));
  body += section("Commands", for_each_run(runs, report::stage_commands));
  body += section("Protocol and settings", for_each_run(runs, report::settings_tables));

  const std::string title = runs.size() == 1 ? runs[0].name : fmt::format("{} runs", runs.size());
  return html(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; media-src data:; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0} · Sinew report</title><style>{1}</style></head>
<body><header><small>Sinew report</small><h1>{0}</h1></header>
<main>{2}</main>
<footer><small>Written by Sinew {3}</small></footer></body></html>
)",
              title, Html{std::string(report::kStyleSheet)}, body, version())
      .markup;
}

}  // namespace sinew
