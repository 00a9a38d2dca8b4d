#include "storage/mirror.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/log.h"
#include "base/ranks.h"
#include "storage/object_store.h"

namespace sinew {
namespace {

/// How often news are looked for.
constexpr double kGlanceS = 0.2;
constexpr double kFirstBackoffS = 0.5;
constexpr double kLongestBackoffS = 15;
constexpr double kSecondsBetweenWarnings = 600;
/// After these, bytes no longer count as progress: they may be the same ones again and again.
constexpr int kMostSetbacks = 3;
/// Parts go up on many threads at once. At the usual priority they would crowd training out of its
/// core although another is free, and at the lowest they would starve where none is.
constexpr int kNiceness = 10;

using Seconds = std::chrono::duration<double>;

}  // namespace

Mirror::Mirror(std::unique_ptr<Uploader> uploader, std::string place, double interval_s)
    : uploader_(std::move(uploader)),
      place_(std::move(place)),
      interval_s_(interval_s),
      thread_([this] { run(); }) {}

Mirror::~Mirror() {
  const std::scoped_lock lock(mutex_);
  abandon();
}

void Mirror::abandon() {
  is_abandoned_ = true;
  pass_.request_stop();
  changed_.notify_all();
}

std::optional<std::string> Mirror::finish(double limit_s) {
  Stopwatch since_progress;
  std::int64_t sent = uploader_->sent_bytes();
  std::unique_lock lock(mutex_);
  if (!std::exchange(is_finishing_, true) && uploader_->has_news()) pass_.request_stop();
  changed_.notify_all();
  while (!has_ended_) {
    const std::int64_t before = std::exchange(sent, uploader_->sent_bytes());
    if (sent != before && setbacks_ < kMostSetbacks) since_progress = {};
    if (!is_abandoned_ && since_progress.seconds() > limit_s) {
      if (!failure_) {
        failure_ = fmt::format("Nothing arrived for the {} s of --remote.final_wait_s.", limit_s);
      }
      abandon();
    }
    changed_.wait_for(lock, Seconds(kGlanceS));
    note_activity();
  }
  return failure_;
}

void Mirror::run() {
  // On Linux this holds for the calling thread alone, and for those that it starts.
  [[maybe_unused]] const int niceness = ::nice(kNiceness);
  double backoff_s = kFirstBackoffS;
  std::unique_lock lock(mutex_);
  while (!is_abandoned_) {
    const bool is_final = is_finishing_;
    pass_ = std::stop_source();
    const std::stop_token stop = pass_.get_token();
    lock.unlock();
    const std::int64_t sent = uploader_->sent_bytes();
    const Pass pass = attempt(stop);
    lock.lock();
    if (is_final && pass == Pass::kFailed && uploader_->sent_bytes() != sent) ++setbacks_;
    if (is_final && pass == Pass::kAll) failure_.reset();
    if (is_final && (pass == Pass::kAll || pass == Pass::kRefused)) break;
    if (pass == Pass::kSome || pass == Pass::kCancelled) continue;

    const bool has_failed = pass != Pass::kAll;
    const double pause_s = !has_failed ? interval_s_ : is_final ? kFirstBackoffS : backoff_s;
    backoff_s = has_failed ? std::min(2 * backoff_s, kLongestBackoffS) : kFirstBackoffS;
    for (const Stopwatch clock; clock.seconds() < pause_s;) {
      if (is_abandoned_ || is_finishing_ != is_final || uploader_->has_news()) break;
      changed_.wait_for(lock, Seconds(std::min(kGlanceS, pause_s)));
    }
  }
  has_ended_ = true;
  changed_.notify_all();
}

Mirror::Pass Mirror::attempt(const std::stop_token& stop) {
  try {
    const bool is_all = uploader_->send_changes(stop);
    if (std::exchange(owes_good_news_, false)) {
      log::info("Mirroring to {} works again.", place_);
      // That line is a change too.
      return Pass::kSome;
    }
    const std::scoped_lock lock(mutex_);
    if (!is_abandoned_) failure_.reset();
    return is_all ? Pass::kAll : Pass::kSome;
  } catch (const std::exception& error) {
    if (stop.stop_requested()) return Pass::kCancelled;
    note_failure(error.what());
    const auto* of_store = dynamic_cast<const StoreError*>(&error);
    return of_store != nullptr && of_store->transient() ? Pass::kFailed : Pass::kRefused;
  }
}

void Mirror::note_failure(const std::string& reason) {
  if (!since_warning_ || since_warning_->seconds() > kSecondsBetweenWarnings) {
    log::warn("Cannot mirror to {} for now, and will try again. {}", place_, reason);
    since_warning_.emplace();
    owes_good_news_ = true;
  } else {
    log::debug("Mirroring to {} failed again. {}", place_, reason);
  }
  const std::scoped_lock lock(mutex_);
  failure_ = reason;
}

}  // namespace sinew
