#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "parallel/channel.h"
#include "parallel/launch.h"

namespace sinew {

/// A thread of rank 0 to which every rank's `Link` is connected. It admits the ranks, passes their
/// messages on, listens to their heartbeats, and decides how the job ends.
class Coordinator {
 public:
  /// `own` leads to rank 0's link.
  Coordinator(Launch launch, Descriptor own);
  ~Coordinator();
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;

  /// Whether rank 0 should print this warning, which another rank may have given already.
  bool is_new_warning(std::string_view text);

 private:
  struct Member {
    Channel channel;
    /// Null until it has joined.
    Json hello;
    double heard_s = 0;
    std::int64_t calls = 0;
    std::int64_t activity = 0;
    bool is_waiting = false;
    bool is_on_card = false;
    bool is_done = false;
    std::optional<Outcome> failure;
  };
  struct Warning {
    std::set<int> ranks;
    double first_s = 0;
  };

  void run();
  void listen();
  void greet(Descriptor socket);
  void admit(Channel channel, const Json& hello);
  void start();
  void hear(int rank, const Json& message);
  void send_to_all(const Json& message);
  void print_warnings(double older_than_s);

  void judge();
  void judge_joining();
  void judge_failures();
  void judge_progress();
  /// `gone` are ranks that can neither print the message nor end by themselves.
  void end(const Outcome& outcome, const std::vector<int>& gone = {});
  std::vector<int> ranks_where(const std::function<bool(const Member&)>& condition) const;
  /// "Rank 1 (on gpu07, process 4242)".
  std::string introduce(const std::vector<int>& ranks) const;

  Launch launch_;
  Descriptor listener_;
  /// Connections that have not said who they are, and when they were made.
  std::vector<std::pair<Channel, double>> strangers_;
  std::vector<Member> members_;
  double now_s_ = 0;
  double progress_s_ = 0;
  std::optional<double> first_failure_s_;
  int first_failed_ = 0;
  /// Why the job cannot start.
  std::optional<std::string> refusal_;
  bool has_started_ = false;
  bool has_ended_ = false;
  bool has_told_of_waiting_ = false;
  std::map<std::string, Warning> held_warnings_;

  std::mutex warnings_mutex_;
  /// Each with whether it came from rank 0, which may repeat its own.
  std::map<std::string, bool, std::less<>> printed_warnings_;
  std::atomic<bool> is_closing_ = false;
  std::thread thread_;
};

/// Several fit into the time after which a rank counts as lost or stuck.
double heartbeat_period_s(const Launch& launch);

/// `who` is "Rank 1 (on gpu07, process 4242)".
std::string lost_message(std::string_view who);
std::string silent_message(std::string_view who, double seconds);

}  // namespace sinew
