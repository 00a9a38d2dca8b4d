#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/log.h"
#include "eval/outcome_figures.h"
#include "report/bucket_run.h"
#include "report/sections.h"

namespace sinew::report {
namespace {

constexpr std::size_t kMaxVideoPairs = 6;
constexpr std::size_t kMaxListedEpisodes = 200;

struct Gallery {
  std::size_t max_videos;
  /// What an episode's success, or its lack, is called, and the style of that badge.
  std::string_view success_word;
  std::string_view success_style;
  std::string_view failure_word;
  std::string_view failure_style;
};

constexpr Gallery kEvaluationGallery = {12, "success", "good", "failure", "bad"};
constexpr Gallery kControlGallery = {4, "target picked", "bad", "target left", "plain"};

using EpisodeList = std::vector<const EpisodeResult*>;

/// The same episodes, with each task's first before any task's second.
EpisodeList across_tasks(const EpisodeList& episodes) {
  std::map<std::pair<std::string_view, std::int64_t>, std::size_t> seen;
  std::vector<EpisodeList> rounds;
  for (const EpisodeResult* episode : episodes) {
    const std::size_t round = seen[{episode->task_group, episode->task_id}]++;
    if (round == rounds.size()) rounds.emplace_back();
    rounds[round].push_back(episode);
  }
  EpisodeList order;
  for (const EpisodeList& round : rounds) order.insert(order.end(), round.begin(), round.end());
  return order;
}

EpisodeList filmed_episodes(const EvalResults& results, bool success) {
  EpisodeList filmed;
  for (const EpisodeResult& episode : results.episodes) {
    if (!episode.video.empty() && episode.success == success) filmed.push_back(&episode);
  }
  return across_tasks(filmed);
}

/// The video's bytes if they fit. One that is missing or damaged costs a warning, not the report.
std::optional<std::string> read_video(const fs::path& path, std::size_t budget_bytes) {
  if (!fetch_video(path, budget_bytes)) return std::nullopt;
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (!error && size > budget_bytes) return std::nullopt;
  try {
    std::string bytes = read_file(path, budget_bytes);
    if (bytes.find("ftyp") == 4) return bytes;
    log::warn("{} is not an MP4 video, and was left out.", path);
  } catch (const Error& cause) {
    log::warn("A video was left out: {}", cause.what());
  }
  return std::nullopt;
}

/// As its folder of videos is named.
std::string task_name(const EpisodeResult& episode) {
  return fmt::format("{}_{}", episode.task_group, episode.task_id);
}

/// The fault, or else "target: red, lifted: none", or nothing.
std::string how_it_ended(const EpisodeResult& episode) {
  if (!episode.fault.empty()) return fmt::format("fault: {:.200}", episode.fault);
  Json outcome = without_paths(episode.outcome);
  if (const auto seconds = kTimeToTarget.value_in(episode)) {
    outcome[kTimeToTarget.key] = format_number(*seconds);
  }
  return outcome.empty() ? "" : fmt::format("{:.200}", format_value(outcome));
}

/// "libero_goal_7, episode 3, 14 steps", and on a second line how it ended.
std::string episode_facts(const EpisodeResult& episode) {
  std::string facts = fmt::format("{}, episode {}", task_name(episode), episode.episode);
  if (episode.steps > 0) facts += fmt::format(", {} steps", episode.steps);
  if (const std::string end = how_it_ended(episode); !end.empty()) facts += "\n" + end;
  return facts;
}

Html video_card(const EpisodeResult& episode, std::string_view bytes, const Gallery& gallery,
                std::string_view run = {}) {
  return html(
      R"(<figure class="card"><video controls autoplay muted loop playsinline src="{}"></video>
<figcaption>{}<span class="badge {}">{}{}</span> <small>{}</small></figcaption></figure>
)",
      data_url("video/mp4", bytes),
      episode.instruction.empty() ? Html() : html("{}<br>", episode.instruction),
      episode.success ? gallery.success_style : gallery.failure_style, run,
      episode.success ? gallery.success_word : gallery.failure_word, episode_facts(episode));
}

/// Failures teach the most, so they lead. A quarter of the places is kept for successes.
Html video_gallery(const EvalResults& results, const Gallery& gallery, std::size_t& budget_bytes) {
  const EpisodeList failures = filmed_episodes(results, false);
  const EpisodeList successes = filmed_episodes(results, true);
  Html cards;
  std::size_t shown = 0;
  const auto fill = [&](const EpisodeList& episodes, std::size_t places) {
    for (const EpisodeResult* episode : episodes) {
      if (shown == places) return;
      if (const auto bytes = read_video(episode->video, budget_bytes)) {
        cards += video_card(*episode, *bytes, gallery);
        budget_bytes -= bytes->size();
        ++shown;
      }
    }
  };
  fill(failures, gallery.max_videos - std::min(gallery.max_videos / 4, successes.size()));
  fill(successes, gallery.max_videos);
  Html part = shown == 0 ? Html() : html(R"(<div class="videos">{}</div>)", cards);
  if (const std::size_t filmed = failures.size() + successes.size(); shown < filmed) {
    part += html("<p><small>{} of the {} videos in the evaluation's folder are shown.</small></p>",
                 shown, filmed);
  }
  return part;
}

/// A folded table of the first of these failures. `remark` gives each one's last cell.
template <class Remark>
Html folded_list(std::string_view title, const EpisodeList& episodes, const Remark& remark) {
  if (episodes.empty()) return {};
  Html rows;
  for (std::size_t i = 0; i < std::min(episodes.size(), kMaxListedEpisodes); ++i) {
    const EpisodeResult& episode = *episodes[i];
    rows += html(R"(<tr><td>{}</td><td class="n">{}</td><td class="n">{}</td><td>{}</td></tr>
)",
                 task_name(episode), episode.episode, episode.video.empty() ? "" : "yes",
                 remark(episode));
  }
  return html(R"(<details class="card"><summary>{} ({}{})</summary><table><tr><th>Task</th>
<th class="n">Episode</th><th class="n">Filmed</th><th>End</th></tr>{}</table></details>)",
              title,
              episodes.size() > kMaxListedEpisodes ? fmt::format("{} of ", kMaxListedEpisodes) : "",
              episodes.size(), rows);
}

Html failure_list(const EvalResults& results) {
  EpisodeList failures;
  for (const EpisodeResult& episode : results.episodes) {
    if (!episode.success) failures.push_back(&episode);
  }
  std::ranges::stable_partition(failures, [](const auto* row) { return !row->fault.empty(); });
  return folded_list("Failed episodes", failures, [](const EpisodeResult& episode) {
    std::string end = how_it_ended(episode);
    if (episode.steps == 0) return end;
    return fmt::format("{} steps{}{}", episode.steps, end.empty() ? "" : "; ", end);
  });
}

}  // namespace

Html episode_videos(const Run& run, std::size_t budget_bytes) {
  Html videos;
  if (run.evaluation) {
    videos = video_gallery(*run.evaluation, kEvaluationGallery, budget_bytes);
    videos += failure_list(*run.evaluation);
  }
  if (run.control) {
    const Html control = video_gallery(*run.control, kControlGallery, budget_bytes);
    if (!control.markup.empty())
      videos +=
          html("<h4>Swapped control: the instruction no longer names the target</h4>{}", control);
  }
  return videos;
}

Html disagreement_videos(std::span<const EpisodePair> pairs, std::size_t budget_bytes) {
  EpisodeList disputed;
  std::map<const EpisodeResult*, const EpisodeResult*> partners;
  for (const auto& [first, second] : pairs) {
    if (first->success == second->success) continue;
    disputed.push_back(first);
    partners[first] = second;
  }
  if (disputed.empty()) return {};
  Html cards;
  std::size_t shown = 0;
  for (const EpisodeResult* first : across_tasks(disputed)) {
    const EpisodeResult* second = partners[first];
    if (shown == kMaxVideoPairs || first->video.empty() || second->video.empty()) continue;
    const auto left = read_video(first->video, budget_bytes);
    const auto right = left ? read_video(second->video, budget_bytes - left->size()) : std::nullopt;
    if (!right) continue;
    cards += html(R"(<div class="pair">{}{}</div>)",
                  video_card(*first, *left, kEvaluationGallery, "A: "),
                  video_card(*second, *right, kEvaluationGallery, "B: "));
    budget_bytes -= left->size() + right->size();
    ++shown;
  }
  return html(
      R"(<h3>Where they disagree</h3><div class="pairs">{}</div>
<p><small>{} of these {} episodes are shown. Both runs must have filmed one.</small></p>{})",
      cards, shown, disputed.size(),
      folded_list("Episodes in which only one succeeded", disputed, [](const EpisodeResult& first) {
        return first.success ? "only A succeeded" : "only B succeeded";
      }));
}

}  // namespace sinew::report
