#include "parallel/link.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <set>
#include <utility>

#include "base/interrupt.h"
#include "base/log_output.h"
#include "base/ranks.h"
#include "base/secrets.h"
#include "parallel/coordinator.h"
#include "parallel/last_task.h"
#include "parallel/rendezvous.h"
#include "parallel/supervisor.h"

namespace sinew {
namespace {

/// A launcher kills all ranks when the first one ends, so none ends before the message is out.
constexpr std::chrono::milliseconds kLinger{200};
/// More than this from one heartbeat to the next is work, such as loading weights.
constexpr std::int64_t kIdleBytes = 256 << 10;

/// Equal for processes that mean the same by a process id. Empty if that cannot be told.
std::string process_space() {
  const std::string boot = boot_id();
  std::error_code error;
  const fs::path space = fs::read_symlink("/proc/self/ns/pid", error);
  return boot.empty() || error ? "" : boot + space.string();
}

/// The bytes that this process has read, written or touched for the first time.
std::int64_t bytes_worked_on() {
  std::ifstream file("/proc/self/io");
  std::string name;
  std::int64_t read = 0;
  std::int64_t written = 0;
  file >> name >> read >> name >> written;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return read + written + (usage.ru_minflt * 4096) + (usage.ru_majflt * kIdleBytes);
}

std::string to_hex(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

std::string from_hex(const std::string& text) {
  std::string bytes;
  for (std::size_t at = 0; at + 1 < text.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(text.substr(at, 2), nullptr, 16));
  }
  return bytes;
}

}  // namespace

Link::Link(Launch launch, Subscriber subscriber)
    : launch_(std::move(launch)), subscriber_(std::move(subscriber)) {
  if (launch_.rank == 0) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      sinew::fail("Rank 0 cannot open a socket. Raise the limit of open files (ulimit -n).");
    }
    channel_ = Channel(Descriptor(ends[0]));
    coordinator_ = std::make_unique<Coordinator>(launch_, Descriptor(ends[1]));
  } else {
    Greeted greeted = call_leader(launch_);
    channel_ = std::move(greeted.channel);
    launch_.rank_timeout_s = json_get<double>(greeted.greeting, "rank_timeout_s", "rank 0");
    launch_.stall_timeout_s = json_get<double>(greeted.greeting, "stall_timeout_s", "rank 0");
  }
  const std::string node =
      launch_.node >= 0 ? std::to_string(launch_.node) : host_name() + boot_id();
  hello_ = {{"is", "hello"},        {"rank", launch_.rank},
            {"size", launch_.size}, {"host", host_name()},
            {"node", node},         {"log", launch_.has_one_log ? "" : node},
            {"pid", getpid()},      {"space", process_space()}};
  send(hello_);
  thread_ = std::thread([this] { run(); });
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return has_started_; });
  lock.unlock();
  log::set_filter([this](log::Level level, std::string_view text) {
    return level == log::Level::kError || shows(level == log::Level::kWarning, text);
  });
}

Link::~Link() {
  log::set_filter({});
  {
    const std::scoped_lock lock(mutex_);
    has_finished_ = true;
  }
  thread_.join();
}

bool Link::shows(bool is_warning, std::string_view text) {
  if (coordinator_) return (!is_warning || coordinator_->is_new_warning(text)) && prints_;
  if (is_warning && !prints_) send({{"is", "warning"}, {"text", text}});
  return prints_;
}

void Link::send(const Json& message) {
  const std::scoped_lock lock(mutex_);
  channel_.send(message);
}

void Link::run() {
  AwakeClock clock;
  double heard_s = 0;
  double beat_s = 0;
  std::unique_lock lock(mutex_);
  while (!has_finished_) {
    pollfd interest = channel_.interest();
    lock.unlock();
    poll(&interest, 1, AwakeClock::kTickMs);
    const double now_s = clock.seconds();
    if (now_s >= beat_s) {
      beat("beat");
      beat_s = now_s + heartbeat_period_s(launch_);
    }
    spread_signal();
    lock.lock();
    channel_.transfer();
    while (const std::optional<Json> message = channel_.receive()) {
      heard_s = now_s;
      lock.unlock();
      hear(*message);
      lock.lock();
    }
    const bool is_closed = channel_.is_closed();
    // Rank 0's own coordinator is as frozen as this thread is.
    const bool is_silent = !coordinator_ && now_s - heard_s > launch_.rank_timeout_s;
    if (!has_finished_ && (is_closed || is_silent)) {
      lock.unlock();
      end_without_leader(!is_closed);
    }
  }
}

void Link::hear(const Json& message) {
  const Json& kind = message["is"];
  if (kind == "end" && message.at("status") != 0) {
    end({.status = message.at("status"), .message = message.at("text")}, message.at("speak"),
        message.value("frozen", Json::array()));
  }
  if (kind == "value") {
    subscriber_(message.at("key"), from_hex(message.at("hex")));
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (kind == "start") {
    start(message);
  } else if (kind == "end") {
    has_finished_ = true;
  } else if (kind == "notice") {
    notices_.push_back(message.at("text"));
  } else if (kind == "stop" && message.at("number") == stops_) {
    is_stop_known_ = true;
    request_stop();
  }
  changed_.notify_all();
}

void Link::start(const Json& message) {
  roster_ = message.at("roster");
  std::set<std::string> earlier_nodes;
  for (const Json& member : roster_) {
    if (member.at("node") != hello_["node"]) {
      if (local_size_ == 0) earlier_nodes.insert(member.at("node").get<std::string>());
      continue;
    }
    if (member.at("rank") == launch_.rank) local_rank_ = local_size_;
    ++local_size_;
  }
  node_ = launch_.node >= 0 ? launch_.node : static_cast<int>(earlier_nodes.size());
  address_ = channel_.outward_address();
  if (address_.empty()) address_ = message.at("address");
  if (address_.empty()) address_ = "127.0.0.1";
  has_started_ = true;
}

void Link::beat(const char* kind) {
  const std::int64_t work = bytes_worked_on();
  const std::scoped_lock lock(mutex_);
  if (work - std::exchange(work_seen_, work) >= kIdleBytes) ++busy_beats_;
  channel_.send({{"is", kind},
                 {"calls", pulse_.calls.load()},
                 {"activity", activity_count() + busy_beats_},
                 {"is_waiting", pulse_.waiting > 0},
                 {"is_on_card", pulse_.is_on_card.load()}});
}

void Link::spread_signal() {
  const std::scoped_lock lock(mutex_);
  const bool is_stopping = stop_requested();
  if (is_stopping && !is_stop_known_) channel_.send({{"is", "stop"}, {"number", stops_}});
  is_stop_known_ = is_stopping;
}

void Link::settle_stop() {
  const std::scoped_lock lock(mutex_);
  ++stops_;
  is_stop_known_ = true;
  request_stop();
}

void Link::publish(const std::string& key, std::string_view bytes) {
  send({{"is", "value"}, {"key", key}, {"hex", to_hex(bytes)}});
}

void Link::tell_leader(std::string_view text) { send({{"is", "notice"}, {"text", text}}); }

std::vector<std::string> Link::take_notices() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(notices_, {});
}

void Link::finish() {
  beat("done");
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return has_finished_; });
}

void Link::fail(const Outcome& outcome) {
  log::record_error(outcome.message);
  send({{"is", "failed"}, {"status", outcome.status}, {"text", redacted(outcome.message)}});
  while (true) pause();
}

void Link::end_without_leader(bool is_frozen) {
  std::string who = "Rank 0";
  bool speaks = true;
  Json frozen = Json::array();
  if (!roster_.is_null()) {
    who += fmt::format(" (on {}, process {})", roster_[0].value("host", ""),
                       roster_[0].value("pid", 0));
    for (int rank = 1; rank < launch_.rank; ++rank) {
      if (roster_[rank]["log"] == hello_["log"]) speaks = false;
    }
    if (is_frozen) frozen.push_back(roster_[0]);
  }
  end({1, is_frozen ? silent_message(who, launch_.rank_timeout_s) : lost_message(who)}, speaks,
      frozen);
}

void Link::end(const Outcome& outcome, bool speaks, const Json& frozen) const {
  // In case stderr is blocked.
  alarm(10);
  log::record_error(outcome.message);
  log::set_status_line({});
  if (speaks || launch_.report >= 0) report_failure(launch_, outcome.message);
  std::this_thread::sleep_for(kLinger);
  // A frozen process ignores a launcher's SIGTERM, and keeps its card. A supervisor sees to its
  // own.
  for (const Json& member : frozen) {
    const int pid = member.value("pid", 0);
    const std::string space = member.value("space", "");
    if (launch_.report < 0 && pid > 1 && !space.empty() && space == hello_.value("space", "")) {
      kill(pid, SIGKILL);
    }
  }
  LastTask::run(launch_.report);
  _exit(outcome.status);
}

}  // namespace sinew
