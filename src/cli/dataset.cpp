#include "data/dataset.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/dataset_argument.h"
#include "data/check.h"
#include "data/convert.h"
#include "data/dataset_view.h"
#include "formats/safetensors.h"

namespace sinew {
namespace {

Features all_features(const DatasetInfo& info) {
  Features features = info.features;
  features.insert(features.end(), info.other_features.begin(), info.other_features.end());
  return features;
}

Json dataset_as_json(const DatasetInfo& info) {
  Json features = Json::object();
  for (const Feature& feature : all_features(info)) {
    features[feature.name] = {{"dtype", feature.dtype},
                              {"shape", feature.shape},
                              {"names", feature.names.empty() ? Json() : Json(feature.names)}};
  }
  Json described{{"path", info.source},
                 {"format", info.format},
                 {"robot_type", info.robot_type.empty() ? Json() : Json(info.robot_type)},
                 {"fps", info.fps ? Json(*info.fps) : Json()},
                 {"total_episodes", info.episodes.size()},
                 {"total_frames", info.frame_count()},
                 {"total_tasks", info.tasks.size()},
                 {"features", features},
                 {"tasks", info.tasks},
                 {"remarks", info.remarks}};
  if (const auto& rlds = info.rlds) {
    described.update(
        {{"name", rlds->name},
         {"split", rlds->split},
         {"splits", rlds->splits},
         {"episodes_without_instruction", rlds->episodes_without_instruction},
         {"mapping", rlds->mapping},
         {"mapping_origin", rlds->mapping_origin.empty() ? "proposal" : rlds->mapping_origin}});
  }
  return described;
}

/// As YAML, which can be saved as it is printed.
void print_mapping(const RldsFacts& rlds) {
  if (rlds.mapping_origin.empty()) {
    fmt::print(
        "\nProposed mapping. Check it, save it as a .yaml file, and train with "
        "--dataset.mapping=FILE\n");
  } else {
    fmt::print("\nTraining reads it through {}\n", rlds.mapping_origin);
  }
  for (const auto& [key, value] : rlds.mapping.items()) {
    const std::string text = replace_all(dump_json(value), "\":\"", "\": \"");
    fmt::print("  {}: {}\n", key, replace_all(text, "\",\"", "\", \""));
  }
}

void print_dataset(const DatasetInfo& info) {
  constexpr std::size_t kTasksShown = 10;
  const auto [shortest, longest] = std::ranges::minmax(info.episodes, {}, &Episode::length);
  fmt::print("{}\n  format    {}\n", info.source, info.format);
  if (const auto& rlds = info.rlds) {
    std::vector<std::string> splits;
    for (const auto& [name, episodes] : rlds->splits) {
      splits.push_back(fmt::format("{} ({} episodes)", name, episodes));
    }
    fmt::print("  name      {}\n  split     {}, of {}\n", rlds->name, rlds->split,
               fmt::join(splits, ", "));
  }
  if (!info.robot_type.empty()) fmt::print("  robot     {}\n", info.robot_type);
  fmt::print("  episodes  {}, of {} to {} frames\n  frames    {}{}\n\nFeatures\n",
             info.episodes.size(), shortest.length, longest.length, info.frame_count(),
             info.fps ? fmt::format(" at {:g} fps", *info.fps) : "");
  const Features features = all_features(info);
  std::size_t width = 0;
  for (const Feature& feature : features) width = std::max(width, feature.name.size());
  for (const Feature& feature : features) {
    fmt::print("  {:<{}}  {:<8} {}\n", feature.name, width, feature.dtype, feature.shape);
  }
  fmt::print("\nTasks\n");
  // Quoted and escaped, so that a task can neither hide nor steer the terminal.
  for (const std::string& task : info.tasks | std::views::take(kTasksShown)) {
    fmt::print("  {}\n", dump_json(task));
  }
  if (info.tasks.size() > kTasksShown)
    fmt::print("  and {} more\n", info.tasks.size() - kTasksShown);
  if (!info.remarks.empty()) fmt::print("\nRemarks\n  {}\n", fmt::join(info.remarks, "\n  "));
  if (info.rlds) {
    print_mapping(*info.rlds);
  } else if (const std::string advice = composition_advice(info.features); !advice.empty()) {
    fmt::print("\nTraining needs {} and {}.{}\n", kState, kAction, advice);
  }
}

int dataset_info(Arguments arguments, const CommandHelp& help) {
  DatasetArgument source;
  bool json = false;
  Options options;
  source.describe(options);
  options.add("json", json, "print one JSON object");
  if (!parse_or_help(options, arguments, help)) return 0;

  const auto dataset = source.open();
  if (json) {
    fmt::print("{}\n", dump_json(dataset_as_json(dataset->info()), 2));
  } else {
    print_dataset(dataset->info());
  }
  return 0;
}

int dataset_check(Arguments arguments, const CommandHelp& help) {
  DatasetArgument source;
  CheckSettings settings;
  bool json = false;
  Options options;
  source.describe(options);
  options.add("decode", settings.decode, "decode every picture");
  options.add("json", json, "print one JSON object");
  if (!parse_or_help(options, arguments, help)) return 0;

  source.dataset.renews_index = true;
  Findings findings;
  try {
    findings = check_dataset(*source.open(), settings);
  } catch (const Error& error) {
    findings.errors.emplace_back(error.what());
  }
  const bool ok = findings.errors.empty();
  if (json) {
    const Json result{{"ok", ok}, {"errors", findings.errors}, {"warnings", findings.warnings}};
    fmt::print("{}\n", dump_json(result, 2));
  } else {
    for (const std::string& error : findings.errors) fmt::print("error: {}\n", error);
    for (const std::string& warning : findings.warnings) fmt::print("warning: {}\n", warning);
    fmt::print("Errors: {}. Warnings: {}.\n", findings.errors.size(), findings.warnings.size());
  }
  if (!ok) fail("The check failed. {}", findings.errors.front());
  return 0;
}

int dataset_export(Arguments arguments, const CommandHelp& help) {
  DatasetArgument source;
  std::vector<std::int64_t> indices;
  fs::path output;
  std::optional<std::vector<std::string>> features;
  std::int64_t chunk_size = 0;
  Options options;
  source.describe(options);
  options.add("indices", indices, "frames, counted through all episodes").required();
  options.add("output", output, "the safetensors file to write").required();
  options.add("chunk_size", chunk_size, "actions per sample; 0 means just the frame's").at_least(0);
  options.add("features", features, "only these; the default is all numbers and cameras");
  if (!parse_or_help(options, arguments, help)) return 0;
  if (indices.empty()) fail_usage("--indices is empty. Name frames, as in --indices=[0,10].");

  const auto dataset = source.open();
  const SampleSpec spec{features.value_or(feature_names(dataset->info().features)), chunk_size};
  const Batch samples = dataset->read(indices, spec);
  for (const auto& [name, values] : samples.tensors) {
    if (values.is_floating_point() && !values.isfinite().all().item<bool>()) {
      fail(
          "{}: '{}' is NaN or infinite in these samples. `sinew dataset check` names the frame; "
          "repair it, or leave the feature out with --features.",
          dataset->info().source, name);
    }
  }
  write_batch(output, samples);
  log::info("Wrote {} samples to {}", indices.size(), output.string());
  return 0;
}

int dataset_convert(Arguments arguments, const CommandHelp& help) {
  DatasetArgument source;
  fs::path destination;
  ConvertSettings settings;
  Options options;
  source.describe(options);
  options.add("dest", destination, "a new folder for the result").positional().required();
  describe_fps(options, settings.fps);
  options.add("features", settings.features, "only these; the default is all");
  if (!parse_or_help(options, arguments, help)) return 0;

  source.dataset.fetches_depth = true;
  const auto dataset = source.open();
  const DatasetInfo& info = dataset->info();
  settings.fps = frame_rate_of(info, settings.fps);
  write_datasets_to(destination,
                    [&](const fs::path& folder) { convert_dataset(*dataset, folder, settings); });
  log::info("Wrote {} episodes of {} frames in all to {}", info.episodes.size(), info.frame_count(),
            destination.string());
  return 0;
}

}  // namespace

int dataset_command(Arguments arguments) {
  const std::vector<Subcommand> commands{
      {"info", dataset_info, {"sinew dataset info PATH [--json]", "Shows what a dataset holds."}},
      {"check",
       dataset_check,
       {"sinew dataset check PATH [--json]",
        "Reads all of a dataset and lists what is wrong with it. The status is 1 if it has "
        "errors."}},
      {"export",
       dataset_export,
       {"sinew dataset export PATH --indices=[0,10] --output=FILE [--chunk_size=N]",
        "Writes samples as training sees them, before normalisation, to a safetensors file."}},
      {"convert",
       dataset_convert,
       {"sinew dataset convert PATH DEST", "Writes a copy of a dataset in LeRobot's v3.0 format."}},
      {"edit",
       dataset_edit,
       {"sinew dataset edit PATH... DEST [--delete=[0,2]] [--split=MAP]",
        "Writes a new dataset without some episodes or features, with other tasks, in splits, or "
        "merged from several PATHs. It also takes the flags of lerobot-edit-dataset."}},
      {"view",
       dataset_view,
       {"sinew dataset view PATH [--output=DIR|FILE.html] [--episodes=[0,10]]",
        "Writes a page with each episode's videos beside its state and action curves, and prints "
        "its path."}},
  };
  return run_subcommand("sinew dataset", commands, arguments);
}

}  // namespace sinew
