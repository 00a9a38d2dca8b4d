#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "parallel/channel.h"
#include "parallel/launch.h"

namespace sinew {

class Coordinator;

/// A rank's line to the coordinator, apart from the collectives, with a thread that sends
/// heartbeats. When the job fails, wherever that happens, this thread ends the process: the others
/// may be blocked in a collective or a driver. While it lives, a rank that does not print
/// sends its warnings to rank 0.
class Link {
 public:
  /// What the heartbeats say of the collectives.
  struct Pulse {
    std::atomic<std::int64_t> calls = 0;
    std::atomic<int> waiting = 0;
    std::atomic<bool> is_on_card = false;
  };
  using Subscriber = std::function<void(const std::string& key, const std::string& bytes)>;

  /// Returns when all ranks have joined. `subscriber` gets what any rank publishes.
  Link(Launch launch, Subscriber subscriber);
  ~Link();
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  [[nodiscard]] const Launch& launch() const { return launch_; }
  [[nodiscard]] int node() const { return node_; }
  [[nodiscard]] int local_rank() const { return local_rank_; }
  [[nodiscard]] int local_size() const { return local_size_; }
  /// The numeric address at which the other ranks reach this one.
  [[nodiscard]] const std::string& address() const { return address_; }
  Pulse& pulse() { return pulse_; }
  /// Whether this rank prints more than errors. At first only rank 0 does.
  void set_printing(bool prints) { prints_ = prints; }

  void publish(const std::string& key, std::string_view bytes);
  void tell_leader(std::string_view text);
  std::vector<std::string> take_notices();
  /// See `World::spread_stop`.
  void settle_stop();

  /// Returns when all ranks have finished.
  void finish();
  [[noreturn]] void fail(const Outcome& outcome);

 private:
  void send(const Json& message);
  void run();
  void hear(const Json& message);
  void start(const Json& message);
  void beat(const char* kind);
  void spread_signal();
  [[noreturn]] void end_without_leader(bool is_frozen);
  [[noreturn]] void end(const Outcome& outcome, bool speaks, const Json& frozen) const;
  bool shows(bool is_warning, std::string_view text);

  Launch launch_;
  Subscriber subscriber_;
  std::unique_ptr<Coordinator> coordinator_;
  Json hello_;
  Json roster_;
  int node_ = 0;
  int local_rank_ = 0;
  int local_size_ = 0;
  std::string address_;
  Pulse pulse_;
  std::atomic<bool> prints_ = launch_.rank == 0;

  /// Guards everything below.
  std::mutex mutex_;
  std::condition_variable changed_;
  Channel channel_;
  std::vector<std::string> notices_;
  /// How many stops the ranks have agreed on, and whether the others know of the present one.
  std::int64_t stops_ = 0;
  bool is_stop_known_ = false;
  std::int64_t work_seen_ = 0;
  std::int64_t busy_beats_ = 0;
  bool has_started_ = false;
  bool has_finished_ = false;
  std::thread thread_;
};

}  // namespace sinew
