#include "report/dataset_page.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <set>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/secrets.h"
#include "base/system.h"
#include "base/text.h"
#include "data/spread.h"
#include "report/dataset_clips.h"
#include "report/dataset_curves.h"
#include "report/dataset_markup.h"
#include "report/dataset_script.h"
#include "report/html.h"
#include "report/style.h"

namespace sinew {
namespace {

using report::Html;
using report::html;

constexpr int kPageVersion = 1;
/// Browsers hold no text of much more.
constexpr std::size_t kLargestSingleFileBytes = 400'000'000;
constexpr std::string_view kGenerator = R"(<meta name="generator" content="sinew dataset view">)";

/// JSON that cannot end the script element that it stands in.
Html script_data(const Json& value) { return {replace_all(dump_json(value), "<", "\\u003c")}; }

bool is_single_file(const fs::path& output) {
  const std::string extension = lower_case(output.extension().string());
  return extension == ".html" || extension == ".htm";
}

/// Only a folder that holds such a page and nothing else is replaced.
void require_replaceable(const fs::path& folder) {
  const auto is_ours = [](const fs::path& entry) {
    const std::string name = entry.filename();
    return name == "index.html" || name == "episodes" || name == "videos" || name == ".DS_Store";
  };
  if (!fs::is_regular_file(folder / "index.html") ||
      read_file(folder / "index.html").find(kGenerator) == std::string::npos ||
      !std::ranges::all_of(fs::directory_iterator(folder), is_ours)) {
    require_new_folder(folder, "--output");
  }
}

std::vector<const Episode*> choose_episodes(const DatasetInfo& info,
                                            const DatasetPageSettings& settings,
                                            std::int64_t most) {
  std::vector<const Episode*> episodes;
  if (!settings.episodes) {
    for (const std::int64_t place : spread_evenly(std::ssize(info.episodes), most)) {
      episodes.push_back(&info.episodes[place]);
    }
    return episodes;
  }
  for (const std::int64_t index : std::set(settings.episodes->begin(), settings.episodes->end())) {
    episodes.push_back(&info.episode(index));
  }
  if (std::ssize(episodes) > most) {
    fail_usage("--episodes names {}, and such a page holds at most {}. A folder holds {}.",
               episodes.size(), most, kFolderPageLimits.episodes);
  }
  return episodes;
}

Features choose_cameras(const DatasetInfo& info, const DatasetPageSettings& settings) {
  Features cameras;
  for (const std::string& name : settings.features.value_or(feature_names(info.features))) {
    if (info.feature(name).is_camera()) cameras.push_back(info.feature(name));
  }
  return cameras;
}

/// Each task of the episode, with the frame at which it begins.
Json task_changes(const Dataset& dataset, const Episode& episode) {
  Json changes = Json::array();
  for (std::int64_t row = 0; row < episode.length; ++row) {
    const std::string& task = dataset.task(episode.first_frame + row);
    if (row > 0 && task == dataset.task(episode.first_frame + row - 1)) continue;
    changes.push_back(Json::array({row, redacted(task)}));
  }
  return changes;
}

class PageWriter {
 public:
  /// `folder` takes the page's files, or those that it is made of.
  PageWriter(const Dataset& dataset, const DatasetPageSettings& settings, fs::path folder,
             report::ClipStorage storage)
      : dataset_(dataset),
        settings_(settings),
        folder_(std::move(folder)),
        is_single_file_(storage == report::ClipStorage::kEmbedded),
        limits_(
            settings.limits.value_or(is_single_file_ ? kSingleFilePageLimits : kFolderPageLimits)),
        episodes_(choose_episodes(dataset.info(), settings, limits_.episodes)),
        cameras_(choose_cameras(dataset.info(), settings)),
        curves_(dataset, settings.features),
        clips_(dataset, cameras_, episodes_,
               {.folder = folder_, .storage = storage, .fps = settings.fps}) {
    if (!settings.episodes) clips_.limit_previews(limits_.preview_pixels);
    if (is_single_file_) {
      std::erase_if(episodes_, [&](const Episode* episode) { return !clips_.shows(*episode); });
    }
  }

  [[nodiscard]] std::string write() const {
    const std::string limit = note_on_limits();
    if (!limit.empty()) log::warn("{}", limit);
    const Html episodes = write_episodes();
    return html(report::kDatasetMarkup, settings_.name, Html{std::string(kGenerator)},
                Html{fmt::format("{}{}", report::kStyleSheet, report::kDatasetStyleSheet)},
                summary(), limit, version(), script_data(description()), episodes,
                Html{std::string(report::kDatasetScript)})
        .markup;
  }

 private:
  /// Into files of their own, or else into the markup that is returned.
  [[nodiscard]] Html write_episodes() const {
    std::vector<Html> scripts(episodes_.size());
    std::atomic<std::size_t> next = 0;
    std::atomic<std::size_t> bytes = 0;
    Progress progress("Writing", std::ssize(episodes_), "episodes");
    // Episodes differ widely in cost, so each thread takes the next one that is left.
    at::parallel_for(0, at::get_num_threads(), 1, [&](std::int64_t, std::int64_t) {
      for (std::size_t i = next++; i < episodes_.size() && !stop_requested(); i = next++) {
        const Episode& episode = *episodes_[i];
        Json contents = curves_.of(episode);
        contents.update({{"index", episode.index},
                         {"tasks", task_changes(dataset_, episode)},
                         {"clips", clips_.of(episode)}});
        if (is_single_file_) {
          scripts[i] = html("<script type=\"application/json\" id=\"episode-{}\">{}</script>\n",
                            episode.index, script_data(contents));
        } else {
          write_file(folder_ / fmt::format("episodes/{}.js", episode.index),
                     fmt::format("showEpisode({});\n", script_data(contents).markup),
                     Durability::kProcess);
        }
        bytes += scripts[i].markup.size();
        if (bytes > kLargestSingleFileBytes) {
          fail("The page would exceed {}. Name fewer --episodes, or a folder as --output.",
               format_bytes(kLargestSingleFileBytes));
        }
        progress.advance();
      }
    });
    if (stop_requested()) fail("The page was interrupted, and nothing was written.");
    Html all;
    for (const Html& script : scripts) all += script;
    return all;
  }

  [[nodiscard]] Json description() const {
    Json cameras = Json::array();
    for (const Feature& camera : cameras_) {
      cameras.push_back(
          {{"name", camera.name}, {"height", camera.shape[0]}, {"width", camera.shape[1]}});
    }
    std::map<std::string_view, std::size_t> places;
    Json tasks = Json::array();
    Json episodes = Json::array();
    for (const Episode* episode : episodes_) {
      const auto [task, is_new] =
          places.emplace(dataset_.task(episode->first_frame), places.size());
      if (is_new) tasks.push_back(redacted(task->first));
      episodes.push_back({episode->index, episode->length, task->second});
    }
    std::string path = shell_quote(redacted(settings_.path));
    if (!settings_.split.empty()) path += " --dataset.split=" + shell_quote(settings_.split);
    return {{"version", kPageVersion},    {"path", path},
            {"fps", settings_.fps},       {"cameras", cameras},
            {"groups", curves_.groups()}, {"tasks", tasks},
            {"episodes", episodes}};
  }

  [[nodiscard]] std::string summary() const {
    const DatasetInfo& info = dataset_.info();
    return fmt::format("{}{}{} · episodes: {} · frames: {} at {:g} fps", info.format,
                       info.robot_type.empty() ? "" : " · ", info.robot_type,
                       fmt::group_digits(info.episodes.size()),
                       fmt::group_digits(static_cast<std::size_t>(info.frame_count())),
                       settings_.fps);
  }

  [[nodiscard]] std::string note_on_limits() const {
    std::vector<std::string> notes;
    const auto filmed = std::ranges::count_if(
        episodes_, [&](const Episode* episode) { return clips_.shows(*episode); });
    if (!settings_.episodes && episodes_.size() < dataset_.info().episodes.size()) {
      notes.push_back(
          fmt::format("The page shows {} episodes, evenly spread; --episodes chooses others.",
                      episodes_.size()));
    }
    if (filmed < std::ssize(episodes_)) {
      notes.push_back(fmt::format(
          "{} episodes, evenly spread, have their videos; --episodes chooses others.", filmed));
    }
    if (!curves_.left_out().empty()) {
      notes.push_back(fmt::format("These have too many values to be drawn too: {}.",
                                  fmt::join(curves_.left_out(), ", ")));
    }
    return fmt::to_string(fmt::join(notes, " "));
  }

  const Dataset& dataset_;
  const DatasetPageSettings& settings_;
  fs::path folder_;
  bool is_single_file_;
  DatasetPageLimits limits_;
  std::vector<const Episode*> episodes_;
  Features cameras_;
  report::DatasetCurves curves_;
  report::DatasetClips clips_;
};

}  // namespace

fs::path write_dataset_page(const Dataset& dataset, const fs::path& output,
                            const DatasetPageSettings& settings) {
  const bool is_file = is_single_file(output);
  if (!is_file) require_replaceable(output);
  const InterruptGuard guard;
  AtomicFolder folder(output);
  const std::string page =
      PageWriter(dataset, settings, folder.temporary_path(),
                 is_file ? report::ClipStorage::kEmbedded : report::ClipStorage::kInFolder)
          .write();
  if (is_file) {
    write_file(output, page);
    return output;
  }
  write_file(folder.temporary_path() / "index.html", page);
  folder.commit();
  return output / "index.html";
}

}  // namespace sinew
