#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "base/progress.h"
#include "eval/rollout.h"

namespace sinew {

/// Gives every rank the episodes that the leader passes in.
std::vector<EpisodeResult> leaders_episodes(std::vector<EpisodeResult> episodes);

/// Brings together the episodes that the ranks finish. The leader hears of each within a moment, so
/// that its journal and its progress bar cover all ranks.
class EpisodeCollector {
 public:
  /// `total` counts the episodes of all ranks, and those from before `plan`. On the leader,
  /// `record` gets each episode once, one call at a time.
  EpisodeCollector(const RolloutPlan& plan, std::int64_t total,
                   std::function<void(const EpisodeResult&)> record);

  /// One of this rank's, one call at a time.
  void add(const EpisodeResult& episode);
  /// Every rank calls it once, when it has no more to add, and gets those of all.
  std::vector<EpisodeResult> gather();

 private:
  void listen(const std::stop_token& stop);
  void note(const EpisodeResult& episode);

  std::function<void(const EpisodeResult&)> record_;
  std::vector<EpisodeResult> own_;
  std::mutex mutex_;
  std::set<std::tuple<std::string, std::int64_t, std::int64_t>> noted_;
  std::int64_t successes_;
  Progress progress_;
  std::exception_ptr listener_error_;
  std::jthread listener_;
};

}  // namespace sinew
