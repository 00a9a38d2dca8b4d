#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "serve/batching.h"
#include "serve/metrics.h"
#include "serve/options.h"

namespace sinew {

/// The queue before the policy. Requests that wait at the same time go in one batch, oldest first.
class Scheduler {
 public:
  using Clock = std::chrono::steady_clock;

  struct Answer {
    /// Empty if the job was abandoned, or the server stopped before its turn.
    std::optional<Prediction> prediction;
    double queue_s = 0;
    double inference_s = 0;
    std::int64_t batch_size = 0;
  };
  /// What it points to must last until `done`, which is called once, on the thread of `run`.
  struct Job {
    const Query* query = nullptr;
    const std::atomic<bool>* is_abandoned = nullptr;
    std::function<void(Answer)> done;
    Clock::time_point queued = Clock::now();
  };

  Scheduler(const ServerOptions& options, ServerMetrics& metrics)
      : options_(&options), metrics_(&metrics) {}

  enum class Admission : std::uint8_t { kQueued, kFull, kStopping };
  [[nodiscard]] Admission submit(Job job);
  [[nodiscard]] std::int64_t length() const;

  /// Computes jobs on the calling thread until `stop` has been called and none is left.
  void run(Policy& policy);
  /// Takes no more jobs. Those that have not begun within `grace` get an empty answer.
  void stop(Clock::duration grace);

 private:
  /// Empty once there is no more to do.
  std::vector<Job> next_batch();
  void compute(Policy& policy, const std::vector<Job>& jobs);
  [[nodiscard]] bool is_past_grace() const;

  const ServerOptions* options_;
  ServerMetrics* metrics_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> waiting_;
  std::optional<Clock::time_point> last_start_;
};

}  // namespace sinew
