#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "base/log.h"
#include "report/sections.h"

namespace sinew::report {
namespace {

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

/// The filmed episodes. Failures teach the most, so they lead, but with at most half of `slots`.
std::vector<const EpisodeResult*> in_viewing_order(const EvalResults& results, std::size_t slots) {
  std::vector<const EpisodeResult*> order;
  std::size_t failures = 0;
  for (const EpisodeResult& episode : results.episodes) {
    if (episode.video.empty()) continue;
    const bool leads = !episode.success && failures < slots / 2;
    order.insert(leads ? order.begin() + static_cast<std::ptrdiff_t>(failures++) : order.end(),
                 &episode);
  }
  return order;
}

/// The video's bytes if they fit. One that is missing or damaged costs a warning, not the report.
std::optional<std::string> read_video(const fs::path& path, std::size_t budget_bytes) {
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

/// "episode 3, 14 steps", and on a second line "target: red, lifted: none".
std::string episode_facts(const EpisodeResult& episode) {
  std::string facts = fmt::format("episode {}", episode.episode);
  if (episode.steps > 0) facts += fmt::format(", {} steps", episode.steps);
  if (!episode.outcome.empty()) facts += fmt::format("\n{:.200}", format_value(episode.outcome));
  return facts;
}

Html video_card(const EpisodeResult& episode, std::string_view bytes, const Gallery& gallery) {
  return html(
      R"(<figure class="card"><video controls autoplay muted loop playsinline src="{}"></video>
<figcaption>{}<br><span class="badge {}">{}</span> <small>{}</small></figcaption></figure>
)",
      data_url("video/mp4", bytes), episode.instruction,
      episode.success ? gallery.success_style : gallery.failure_style,
      episode.success ? gallery.success_word : gallery.failure_word, episode_facts(episode));
}

Html video_gallery(const EvalResults& results, const Gallery& gallery, std::size_t& budget_bytes) {
  const std::vector<const EpisodeResult*> filmed = in_viewing_order(results, gallery.max_videos);
  Html cards;
  std::size_t shown = 0;
  for (const EpisodeResult* episode : filmed) {
    if (shown == gallery.max_videos) break;
    if (const auto bytes = read_video(episode->video, budget_bytes)) {
      cards += video_card(*episode, *bytes, gallery);
      budget_bytes -= bytes->size();
      ++shown;
    }
  }
  Html part = shown == 0 ? Html() : html(R"(<div class="videos">{}</div>)", cards);
  if (shown < filmed.size()) {
    part += html("<p><small>{} of the {} videos in the evaluation's folder are shown.</small></p>",
                 shown, filmed.size());
  }
  return part;
}

}  // namespace

Html episode_videos(const Run& run, std::size_t budget_bytes) {
  Html videos;
  if (run.evaluation) videos = video_gallery(*run.evaluation, kEvaluationGallery, budget_bytes);
  if (run.control) {
    const Html control = video_gallery(*run.control, kControlGallery, budget_bytes);
    if (!control.markup.empty())
      videos +=
          html("<h4>Swapped control: the instruction no longer names the target</h4>{}", control);
  }
  return videos;
}

}  // namespace sinew::report
