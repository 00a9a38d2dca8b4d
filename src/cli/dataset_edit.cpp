#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/text.h"
#include "cli/dataset_argument.h"
#include "data/edit.h"
#include "data/lerobot/metadata.h"
#include "storage/hub_cache.h"

namespace sinew {
namespace {

/// The operations of `lerobot-edit-dataset` that are not offered, and what to do instead.
constexpr auto kOtherOperations = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"info", "Use `sinew dataset info PATH`."},
    {"recompute_stats",
     "`sinew dataset convert PATH DEST` writes a copy with exact statistics, and training "
     "computes them with --dataset.recompute_stats=true."},
    {"convert_image_to_video", "Use lerobot-edit-dataset for it. Sinew reads both forms."},
    {"reencode_videos", "Use lerobot-edit-dataset for it. Sinew reads AV1, H.264 and HEVC."},
});

/// LeRobot's `--operation.*`, as far as it has no spelling of our own.
struct OperationOptions {
  std::string type;
  std::vector<std::string> repo_ids;
  std::vector<fs::path> roots;
  /// The flags of the other operations, which are refused by the operation's name.
  Json others = Json::object();

  void describe(Options& options) {
    options.add("type", type,
                "delete_episodes, split, merge, remove_feature or modify_tasks; the other flags "
                "imply it");
    options.add("repo_ids", repo_ids, "the names of the datasets to merge");
    options.add("roots", roots, "their folders");
    for (const char* name : {"concatenate_videos", "concatenate_data"}) {
      options.unused(name, "files are filled to their usual size, and hold the same frames.");
    }
    options.rest(others);
  }
};

struct EditOptions {
  std::vector<fs::path> paths;
  std::optional<std::vector<std::int64_t>> deleted;
  Json splits;
  std::map<std::string, std::string> episode_tasks;
  EditSettings settings;
  fs::path root;
  std::string repo_id;
  fs::path new_root;
  std::string new_repo_id;
  OperationOptions operation;
  DatasetArgument reading;

  void describe(Options& options) {
    options.add("paths", paths, "the dataset, or several to merge, and then a new folder")
        .positional();
    options.add("delete", deleted, "the episodes to leave out").alias("operation.episode_indices");
    options
        .add("split", splits,
             "from names to fractions or lists of episodes; each goes to DEST/NAME")
        .alias("operation.splits");
    options.add("remove", settings.removed, "the features to leave out")
        .alias("operation.feature_names");
    options.add("task", settings.new_task, "a new task for all episodes")
        .alias("operation.new_task");
    options.add("replace_tasks", settings.task_replacements, "from old tasks to new ones")
        .alias("operation.task_replacements");
    options.add("episode_tasks", episode_tasks, "from episodes to their new tasks")
        .alias("operation.episode_tasks");
    options.add("robot_type", settings.robot_type, "a new name for the robot");
    describe_fps(options, settings.fps);
    options.add("root", root, "LeRobot's way to give PATH");
    options.add("repo_id", repo_id,
                "a dataset in $HF_LEROBOT_HOME or on the Hub, in place of PATH");
    options.add("new_root", new_root, "LeRobot's way to give DEST");
    options.add("new_repo_id", new_repo_id, "a name in $HF_LEROBOT_HOME, in place of DEST");
    options.group("operation", operation);
    options.fixed("push_to_hub", false, "upload the result with `hf upload`.");
    reading.describe_reading(options);
  }

  [[nodiscard]] bool changes_tasks() const {
    return !settings.new_task.empty() || !settings.task_replacements.empty() ||
           !episode_tasks.empty();
  }
};

void check_operation(const EditOptions& edit) {
  const OperationOptions& operation = edit.operation;
  for (const auto& [name, advice] : kOtherOperations) {
    if (operation.type == name) fail_usage("The operation {} is not offered. {}", name, advice);
  }
  if (!operation.others.empty()) {
    fail_usage("--operation.{} is not an option. --help lists them.",
               operation.others.begin().key());
  }
  const std::map<std::string, std::pair<bool, const char*>> needs{
      {"", {true, ""}},
      {"merge", {true, ""}},
      {"delete_episodes", {edit.deleted.has_value(), "episode_indices"}},
      {"split", {!edit.splits.is_null(), "splits"}},
      {"remove_feature", {!edit.settings.removed.empty(), "feature_names"}},
      {"modify_tasks", {edit.changes_tasks(), "new_task, episode_tasks or task_replacements"}}};
  if (!needs.contains(operation.type)) {
    fail_usage(
        "--operation.type is \"{}\", but must be delete_episodes, split, merge, remove_feature or "
        "modify_tasks.",
        operation.type);
  }
  if (const auto [is_given, flag] = needs.at(operation.type); !is_given) {
    fail_usage("The operation {} needs --operation.{}.", operation.type, flag);
  }
  if (edit.deleted && edit.deleted->empty()) {
    fail_usage("No episode is named. List some, as in --delete=[0,2].");
  }
}

fs::path in_lerobot_home(const std::string& name, const char* flag) {
  return path_inside(huggingface_folder("HF_LEROBOT_HOME", "lerobot"), name, flag);
}

/// Takes it from the paths unless a flag gives it. Empty for splits that are named as in LeRobot.
fs::path take_destination(EditOptions& edit) {
  if (!edit.new_root.empty()) return edit.new_root;
  const bool is_split = !edit.splits.is_null();
  if (!edit.new_repo_id.empty()) {
    if (!is_split) return in_lerobot_home(edit.new_repo_id, "--new_repo_id");
    log::warn("--new_repo_id has no effect on a split, as in LeRobot.");
  }
  const bool flags_give_source = !edit.root.empty() || !edit.repo_id.empty() ||
                                 !edit.operation.roots.empty() || !edit.operation.repo_ids.empty();
  if (edit.paths.size() > (flags_give_source ? 0U : 1U)) {
    fs::path last = edit.paths.back();
    edit.paths.pop_back();
    return last;
  }
  if (is_split && !edit.repo_id.empty()) return {};
  fail_usage(
      "Name the dataset and a new folder for the result, as in `sinew dataset edit PATH DEST "
      "--delete=[0]`, or with --root and --new_root. Sinew never edits in place.");
}

std::vector<DatasetArgument> sources_of(const EditOptions& edit) {
  std::vector<DatasetArgument> sources;
  const auto add = [&](const fs::path& path, const std::string& repo_id) {
    DatasetArgument& source = sources.emplace_back(edit.reading);
    source.path = path;
    source.dataset.repo_id = path.empty() ? repo_id : "";
    source.dataset.fetches_depth = true;
  };
  const auto& [type, repo_ids, roots, others] = edit.operation;
  if (!roots.empty() && !repo_ids.empty() && roots.size() != repo_ids.size()) {
    fail_usage("--operation.roots has {} folders for the {} names of --operation.repo_ids.",
               roots.size(), repo_ids.size());
  }
  for (std::size_t i = 0; i < std::max(roots.size(), repo_ids.size()); ++i) {
    add(roots.empty() ? "" : roots[i], repo_ids.empty() ? "" : repo_ids[i]);
  }
  if (!edit.root.empty() || !edit.repo_id.empty()) {
    if (sources.empty()) {
      add(edit.root, edit.repo_id);
    } else {
      log::warn("--root and --repo_id have no effect on a merge, as in LeRobot.");
    }
  }
  if (!sources.empty() && !edit.paths.empty()) {
    fail_usage("Flags name the dataset and the result, so {} is one path too many.",
               edit.paths.front());
  }
  for (const fs::path& path : edit.paths) add(path, "");
  if (sources.empty()) fail_usage("Name the dataset to edit, as PATH or with --root.");
  return sources;
}

void check_purpose(const EditOptions& edit, std::size_t sources) {
  const bool chooses_episodes = edit.deleted || !edit.splits.is_null();
  if (sources > 1 && chooses_episodes) {
    fail_usage("--delete and --split take one dataset, not {}. Merge them first.", sources);
  }
  if (sources == 1 && !chooses_episodes && !edit.changes_tasks() && edit.settings.removed.empty() &&
      !edit.settings.robot_type && edit.operation.type != "merge") {
    fail_usage(
        "Say what to do: --delete=[0,2], --split, --remove or --task, or several datasets to "
        "merge. `sinew dataset convert` makes a plain copy.");
  }
}

/// The dataset, and its episodes that are not deleted. On a disk, the others may be damaged.
std::pair<std::unique_ptr<Dataset>, std::vector<std::int64_t>> open_without(
    DatasetArgument source, const std::vector<std::int64_t>& deleted) {
  const fs::path root =
      source.path.empty() ? in_lerobot_home(source.dataset.repo_id, "--repo_id") : source.path;
  if (!deleted.empty() && fs::exists(root / "meta/info.json")) {
    std::vector<std::int64_t> listed;
    for (const auto& record : lerobot::read_metadata(root).episodes) listed.push_back(record.index);
    source.dataset.episodes = episodes_without(listed, deleted);
  }
  std::unique_ptr<Dataset> dataset = source.open();
  const std::vector<std::int64_t> present = dataset->info().episode_indices();
  std::vector<std::int64_t> kept;
  std::ranges::set_intersection(
      present,
      source.dataset.episodes ? *source.dataset.episodes : episodes_without(present, deleted),
      std::back_inserter(kept));
  if (kept.empty()) fail_usage("That would delete every episode that has frames.");
  return {std::move(dataset), std::move(kept)};
}

/// Nothing where all state their own, which the copy then compares.
std::optional<double> common_frame_rate(std::span<const Dataset* const> sources,
                                        std::optional<double> given) {
  const auto states_none = [](const Dataset* source) { return !source->info().fps; };
  const auto unstated = std::ranges::find_if(sources, states_none);
  if (!given && unstated != sources.end()) given = frame_rate_of((*unstated)->info(), {});
  for (const Dataset* source : sources) (void)frame_rate_of(source->info(), given);
  return given;
}

/// Without a `destination`, splits go beside the dataset's name in LeRobot's folder.
std::vector<EditTarget> targets_in(const fs::path& destination, const EditTarget& whole,
                                   std::span<const NamedSplit> splits, const std::string& repo_id) {
  if (splits.empty()) return {{destination, whole.episodes}};
  std::vector<EditTarget> targets;
  for (const auto& [name, episodes] : splits) {
    targets.push_back({destination.empty()
                           ? in_lerobot_home(fmt::format("{}_{}", repo_id, name), "--repo_id")
                           : destination / name,
                       {episodes}});
  }
  return targets;
}

void run_edit(EditOptions& edit) {
  const fs::path destination = take_destination(edit);
  const std::vector<DatasetArgument> arguments = sources_of(edit);
  check_purpose(edit, arguments.size());
  for (const auto& [episode, task] : edit.episode_tasks) {
    edit.settings.episode_tasks[json_as<std::int64_t>(episode, "A key of --episode_tasks")] = task;
  }

  std::vector<std::unique_ptr<Dataset>> opened;
  std::vector<const Dataset*> sources;
  EditTarget whole;
  for (const DatasetArgument& argument : arguments) {
    auto [dataset, episodes] =
        open_without(argument, edit.deleted.value_or(std::vector<std::int64_t>()));
    sources.push_back(opened.emplace_back(std::move(dataset)).get());
    whole.episodes.push_back(std::move(episodes));
  }
  edit.settings.fps = common_frame_rate(sources, edit.settings.fps);
  std::vector<NamedSplit> splits;
  if (!edit.splits.is_null()) splits = resolve_splits(whole.episodes.front(), edit.splits);

  write_datasets_to(destination, [&](const fs::path& folder) {
    edit_datasets(sources, targets_in(folder, whole, splits, edit.repo_id), edit.settings);
  });
  for (const EditTarget& target : targets_in(destination, whole, splits, edit.repo_id)) {
    std::size_t episodes = 0;
    std::int64_t frames = 0;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      episodes += target.episodes[i].size();
      frames += sources[i]->info().frame_count(target.episodes[i]);
    }
    log::info("Wrote {} episode{} of {} frames in all to {}", episodes, episodes == 1 ? "" : "s",
              frames, target.folder.string());
  }
}

}  // namespace

int dataset_edit(Arguments arguments, const CommandHelp& help) {
  EditOptions edit;
  Options options;
  edit.describe(options);
  if (!parse_or_help(options, arguments, help)) return 0;
  check_operation(edit);
  try {
    run_edit(edit);
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    // The readers' advice on a damaged episode names training's flag.
    throw Error(replace_all(error.what(), "--dataset.episodes", "--delete"));
  }
  return 0;
}

}  // namespace sinew
