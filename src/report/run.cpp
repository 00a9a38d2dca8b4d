#include "report/run.h"

#include <algorithm>
#include <cmath>
#include <system_error>

#include "base/log.h"
#include "base/text.h"
#include "eval/journal.h"

namespace sinew::report {
namespace {

constexpr int kNewestVersion = 1;
/// Far above any real metric, and low enough for sums and axes to stay finite.
constexpr double kLargestValue = 1e100;

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

void require_known_version(const Json& contents, std::string_view source) {
  const int version = json_get_or(contents, "version", 1, source);
  if (version > kNewestVersion) {
    fail("{} has version {}, but this Sinew reads up to {}. Use a newer Sinew.", source, version,
         kNewestVersion);
  }
}

Json read_versioned(const fs::path& path) {
  Json contents = read_json(path);
  require_known_version(contents, path.string());
  return contents;
}

RunFile read_if_present(const fs::path& path) {
  return {.source = path.string(), .contents = is_present(path) ? read_versioned(path) : Json()};
}

std::string ranks_of(const Json& row, std::string_view source) {
  if (!row.contains("ranks")) return "";
  const auto mode = json_get_or<std::string>(row, "parallel", "", source);
  return fmt::format("{} ranks{}{}", json_get<int>(row, "ranks", source), mode.empty() ? "" : ", ",
                     mode);
}

void add_metrics(const Json& row, std::string_view source, Run& run) {
  require_known_version(row, source);
  const auto step = static_cast<double>(json_get<std::int64_t>(row, "step", source));
  run.ranks = ranks_of(row, source);
  for (const auto& [key, value] : row.items()) {
    if (!value.is_number()) continue;
    const auto number = value.get<double>();
    if (std::isnan(number) || std::abs(number) > kLargestValue) continue;
    // A resumed run logs again the steps that followed its checkpoint.
    Curve& curve = run.metrics[key];
    while (!curve.empty() && curve.back().step >= step) curve.pop_back();
    curve.push_back({.step = step, .value = number});
  }
}

void read_metrics(const fs::path& path, Run& run) {
  const std::string text = decode_text(read_file(path));
  std::string_view rest = text;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = trim(rest.substr(0, rest.find('\n')));
    rest.remove_prefix(std::min(rest.find('\n'), rest.size() - 1) + 1);
    if (line.empty()) continue;
    const std::string source = fmt::format("{} line {}", path, number);
    try {
      add_metrics(parse_json(line, source), source, run);
    } catch (const Error&) {
      const bool is_torn = rest.empty() && !text.ends_with('\n');
      if (!is_torn) throw;
      log::warn("{} is incomplete, and was left out.", source);
    }
  }
}

EvalResults read_details(const fs::path& path) {
  const Json details = read_versioned(path);
  const std::string source = path.string();
  EvalResults results{.protocol = json_get_or(details, "protocol", Json::object(), source),
                      .interrupted = json_get_or(details, "interrupted", false, source)};
  for (const Json& row : json_get<std::vector<Json>>(details, "episodes", source)) {
    results.episodes.push_back(episode_from_json(row, path, source));
  }
  return results;
}

/// lerobot-eval records no instructions, seeds, steps or protocol.
EvalResults read_lerobot_info(const fs::path& path) {
  const std::string source = path.string();
  EvalResults results;
  for (const Json& task : json_get<std::vector<Json>>(read_json(path), "per_task", source)) {
    const auto group = json_get<std::string>(task, "task_group", source);
    const auto id = json_get<std::int64_t>(task, "task_id", source);
    const std::string name = fmt::format("{}_{}", group, id);
    const Json& metrics = json_member(task, "metrics", source);
    const auto successes = json_get<std::vector<bool>>(metrics, "successes", source);
    const auto videos = json_get_or<std::vector<fs::path>>(metrics, "video_paths", {}, source);
    for (std::size_t i = 0; i < successes.size(); ++i) {
      EpisodeResult episode{.task_group = group,
                            .task_id = id,
                            .episode = static_cast<std::int64_t>(i),
                            .success = successes[i]};
      if (i < videos.size()) {
        const fs::path video = fs::path("videos") / name / videos[i].filename();
        episode.video = path_inside(path.parent_path(), video, path);
      }
      results.episodes.push_back(episode);
    }
  }
  return results;
}

std::optional<EvalResults> read_evaluation(const fs::path& folder) {
  if (is_present(folder / "eval_details.json")) return read_details(folder / "eval_details.json");
  if (is_present(folder / "eval_info.json")) return read_lerobot_info(folder / "eval_info.json");
  return std::nullopt;
}

std::vector<Stage> read_stages(const fs::path& path) {
  const std::string source = path.string();
  std::vector<Stage> stages;
  for (const Json& stage : json_get<std::vector<Json>>(read_versioned(path), "stages", source)) {
    stages.push_back({.name = json_get<std::string>(stage, "name", source),
                      .command = json_get<std::string>(stage, "command", source),
                      .seconds = json_get_or(stage, "seconds", 0.0, source)});
  }
  return stages;
}

}  // namespace

const Curve& Run::curve(std::string_view metric) const {
  static const Curve none;
  const auto found = metrics.find(metric);
  return found == metrics.end() ? none : found->second;
}

Run read_run(const fs::path& folder) {
  constexpr std::string_view kRemedy = "Name the --output_dir of `sinew train`, `eval` or `demo`.";
  std::error_code error;
  if (!fs::is_directory(folder, error)) fail("{} is not a folder. {}", folder, kRemedy);
  Run run{.name = fs::canonical(folder).filename().string(), .evaluation = read_evaluation(folder)};
  if (!run.evaluation) run.evaluation = read_evaluation(folder / "eval");
  run.control = read_evaluation(folder / "eval_swapped");
  if (is_present(folder / "demo.json")) run.stages = read_stages(folder / "demo.json");

  const fs::path training = is_present(folder / "metrics.jsonl") ? folder : folder / "train";
  if (is_present(training / "metrics.jsonl")) {
    read_metrics(training / "metrics.jsonl", run);
    const fs::path config = training / "checkpoints/last/pretrained_model/train_config.json";
    if (is_present(config)) run.train_config = read_json(config);
  }
  const fs::path job = is_present(training) ? training : folder;
  run.profile = read_if_present(job / "profile_summary.json");
  run.memory = read_if_present(job / "memory.json");
  run.speedups = read_if_present(job / "speedups.json");
  if (run.metrics.empty() && !run.evaluation && !run.control && run.profile.contents.is_null()) {
    if (is_present(folder / kEvalJournalFile)) {
      fail(
          "The evaluation in {} has no results yet. Let it end, or, if it was stopped, repeat its "
          "command with this --output_dir to run the episodes that are left.",
          folder);
    }
    fail("{} has nothing to report: no steps in a metrics.jsonl, and no eval_info.json. {}", folder,
         kRemedy);
  }
  return run;
}

}  // namespace sinew::report
