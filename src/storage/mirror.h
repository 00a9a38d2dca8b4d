#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "base/progress.h"

namespace sinew {

/// Knows what a bucket lacks of a folder.
class Uploader {
 public:
  virtual ~Uploader() = default;

  /// Sends some of that, and returns whether it was all. After an exception it can be called again.
  virtual bool send_changes(const std::stop_token& stop) = 0;
  /// Whether something that must not wait has appeared since `send_changes` was last entered.
  /// Any thread may ask.
  [[nodiscard]] virtual bool has_news() const { return false; }
  /// How much has arrived so far, whole files or not. Any thread may ask.
  [[nodiscard]] virtual std::int64_t sent_bytes() const = 0;
};

/// Runs an uploader on a thread of its own. A failure is logged, now and then, and tried again.
class Mirror {
 public:
  /// `place` names the destination in the log.
  Mirror(std::unique_ptr<Uploader> uploader, std::string place, double interval_s);
  /// Gives up what is not yet sent.
  ~Mirror();
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;

  /// Sends all that has changed up to now, news first, and ends. Returns why that could not be
  /// done, or nothing. It gives up after `limit_s` without progress. Several threads may call it.
  [[nodiscard]] std::optional<std::string> finish(double limit_s);

 private:
  enum class Pass : std::uint8_t { kAll, kSome, kCancelled, kFailed, kRefused };

  void run();
  Pass attempt(const std::stop_token& stop);
  void note_failure(const std::string& reason);
  void abandon();

  std::unique_ptr<Uploader> uploader_;
  std::string place_;
  double interval_s_;

  /// The thread's own.
  std::optional<Stopwatch> since_warning_;
  bool owes_good_news_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::stop_source pass_;
  /// Of the last pass, if it failed.
  std::optional<std::string> failure_;
  /// Final passes that sent something and failed all the same.
  int setbacks_ = 0;
  bool is_finishing_ = false;
  bool is_abandoned_ = false;
  bool has_ended_ = false;
  std::jthread thread_;
};

}  // namespace sinew
