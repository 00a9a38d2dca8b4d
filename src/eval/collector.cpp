#include "eval/collector.h"

#include <atomic>
#include <chrono>
#include <span>
#include <utility>

#include "parallel/world.h"

namespace sinew {
namespace {

constexpr const char* kMessageName = "an episode of another rank";

/// Counts the gatherings, to tell a notice that has come too late for its own.
std::atomic<std::int64_t> evaluation_number;

std::string pack_episodes(std::span<const EpisodeResult> episodes) {
  Json rows = Json::array();
  for (EpisodeResult episode : episodes) {
    const fs::path video = std::exchange(episode.video, {});
    rows.push_back(episode_to_json(episode, {}));
    rows.back()["video_path"] = video;
  }
  return dump_json({{"evaluation", evaluation_number.load()}, {"episodes", rows}});
}

std::vector<EpisodeResult> unpack_episodes(std::string_view text) {
  const Json message = parse_json(text, kMessageName);
  std::vector<EpisodeResult> episodes;
  if (message["evaluation"] != evaluation_number.load()) return episodes;
  for (const Json& row : message["episodes"]) {
    episodes.push_back(episode_from_json(row, {}, kMessageName));
    episodes.back().video = row["video_path"].get<std::string>();
  }
  return episodes;
}

}  // namespace

std::vector<EpisodeResult> leaders_episodes(std::vector<EpisodeResult> episodes) {
  if (world().size() == 1) return episodes;
  return unpack_episodes(world().from_leader([&] { return pack_episodes(episodes); }));
}

EpisodeCollector::EpisodeCollector(const RolloutPlan& plan, std::int64_t total,
                                   std::function<void(const EpisodeResult&)> record)
    : record_(std::move(record)),
      successes_(plan.successes_before),
      progress_(plan.label, total, "episodes", plan.finished_before) {
  if (world().size() == 1 || !world().is_leader()) return;
  listener_ = std::jthread([this](const std::stop_token& stop) { listen(stop); });
}

void EpisodeCollector::listen(const std::stop_token& stop) {
  try {
    while (!stop.stop_requested()) {
      for (const std::string& notice : world().take_notices()) {
        for (const EpisodeResult& episode : unpack_episodes(notice)) note(episode);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  } catch (const std::exception&) {
    const std::scoped_lock lock(mutex_);
    listener_error_ = std::current_exception();
  }
}

void EpisodeCollector::note(const EpisodeResult& episode) {
  const std::scoped_lock lock(mutex_);
  if (listener_error_) std::rethrow_exception(listener_error_);
  if (!noted_.emplace(episode.task_group, episode.task_id, episode.episode).second) return;
  record_(episode);
  successes_ += episode.success ? 1 : 0;
  progress_.set_note(fmt::format("{} succeeded", successes_));
  progress_.advance();
}

void EpisodeCollector::add(const EpisodeResult& episode) {
  own_.push_back(episode);
  if (world().is_leader()) {
    note(episode);
  } else {
    world().tell_leader(pack_episodes({&episode, 1}));
  }
}

std::vector<EpisodeResult> EpisodeCollector::gather() {
  if (world().size() == 1) return std::move(own_);
  const std::vector<std::string> texts = world().exchange(pack_episodes(own_));
  listener_ = {};
  std::vector<EpisodeResult> all;
  for (const std::string& text : texts) {
    for (EpisodeResult& episode : unpack_episodes(text)) {
      if (world().is_leader()) note(episode);
      all.push_back(std::move(episode));
    }
  }
  ++evaluation_number;
  return all;
}

}  // namespace sinew
