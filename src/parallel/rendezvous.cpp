#include "parallel/rendezvous.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <array>
#include <thread>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <vector>

#include "base/log.h"

namespace sinew {
namespace {

using Meeting = Launch::Meeting;

constexpr const char* kLoopback = "127.0.0.1";
// It has no restart count in it, as the nodes' counts can differ. A caller that finds the port of
// an earlier attempt gets no welcome there, and looks again.
constexpr const char* kPortKey = "sinew/port";
constexpr double kQuietWaitS = 5;

/// The name, and then the addresses, since not every cluster resolves its nodes' names.
std::vector<std::string> own_hosts() {
  std::vector<std::string> hosts{host_name()};
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) return hosts;
  for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET ||
        (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) {
      continue;
    }
    std::array<char, INET_ADDRSTRLEN> text{};
    const in_addr& address = reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr;
    hosts.emplace_back(inet_ntop(AF_INET, &address, text.data(), text.size()));
  }
  freeifaddrs(interfaces);
  return hosts;
}

/// Null if nothing listens. TCPStore itself would try for minutes, and print stack traces.
c10::intrusive_ptr<c10d::Store> open_agent_store(const Launch& launch, std::string& problem) {
  if (!connect_to(launch.host, launch.port, problem)) {
    problem = fmt::format("torchrun's store at {}:{}: {}", launch.host, launch.port, problem);
    return {};
  }
  const std::chrono::duration<double> timeout(launch.join_timeout_s);
  return c10::make_intrusive<c10d::TCPStore>(
      launch.host,
      c10d::TCPStoreOptions{.port = static_cast<std::uint16_t>(launch.port),
                            .waitWorkers = false,
                            .timeout = std::chrono::ceil<std::chrono::seconds>(timeout),
                            .useLibUV = false});
}

class Caller {
 public:
  explicit Caller(const Launch& launch) : launch_(&launch) {}

  /// One attempt. If it fails, `problem` says why.
  std::optional<Greeted> call() {
    if (launch_->meeting == Meeting::kPort) return call_at(launch_->host, launch_->port);
    if (launch_->meeting == Meeting::kAgentStore) {
      if (!store_) store_ = open_agent_store(*launch_, problem_);
      if (!store_) return std::nullopt;
      problem_ = "it has not announced itself in torchrun's store";
      if (!store_->check({kPortKey})) return std::nullopt;
      return call_at(launch_->is_one_node ? kLoopback : launch_->host,
                     std::stoi(store_->get_to_str(kPortKey)));
    }
    const fs::path file = launch_->file;
    problem_ = fmt::format(
        "{} has not appeared; if the nodes do not share that folder, add "
        "--master_addr=HOST",
        file);
    // Opening the folder makes NFS forget that the file was missing.
    std::error_code ignored;
    const fs::directory_iterator opened(file.parent_path(), ignored);
    if (!fs::exists(file, ignored)) return std::nullopt;
    const Json place = read_json(file);
    for (const auto& host : json_get<std::vector<std::string>>(place, "hosts", launch_->file)) {
      if (auto greeted = call_at(host, json_get<int>(place, "port", launch_->file))) return greeted;
    }
    return std::nullopt;
  }

  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  std::optional<Greeted> call_at(const std::string& host, int port) {
    Channel channel(connect_to(host, port, problem_));
    const bool is_connected = !channel.is_closed();
    std::optional<Json> greeting;
    const double patience_s = std::min(launch_->rank_timeout_s, launch_->join_timeout_s);
    for (AwakeClock clock; !greeting && !channel.is_closed() && clock.seconds() < patience_s;) {
      pollfd interest = channel.interest();
      poll(&interest, 1, AwakeClock::kTickMs);
      channel.transfer();
      greeting = channel.receive();
    }
    const bool is_sinew = greeting && (*greeting)["is"] == "greeting";
    if (is_sinew && (*greeting)["version"] != kProtocolVersion) {
      fail("Rank 0 at {}:{} runs another version of Sinew. Install the same one on every node.",
           host, port);
    }
    if (is_sinew && (*greeting)["job"] == launch_->job && (*greeting)["is_open"] == true) {
      return Greeted{.channel = std::move(channel), .greeting = *greeting};
    }
    if ((greeting || channel.got_nonsense()) && launch_->meeting == Meeting::kPort) {
      fail(
          "Port {} on {} is busy: another {} answers there. Give every node another --master_port.",
          port, host, is_sinew ? "job" : "program");
    }
    if (is_connected) problem_ = "the port is open, but rank 0 does not answer on it";
    problem_ = fmt::format("{}:{}: {}", host, port, problem_);
    return std::nullopt;
  }

  const Launch* launch_;
  c10::intrusive_ptr<c10d::Store> store_;
  std::string problem_;
};

}  // namespace

Descriptor open_meeting(const Launch& launch) {
  if (launch.listener >= 0) return Descriptor(launch.listener);
  if (launch.meeting == Meeting::kPort) return listen_for(launch.host, launch.port);
  Descriptor listener = listen_for(launch.is_one_node ? kLoopback : launch.host, 0);
  if (launch.meeting == Meeting::kFile) {
    const auto hosts = launch.is_one_node ? std::vector<std::string>{kLoopback} : own_hosts();
    write_json(launch.file,
               {{"version", kProtocolVersion}, {"hosts", hosts}, {"port", port_of(listener)}});
    return listener;
  }
  std::string problem;
  const auto store = open_agent_store(launch, problem);
  if (!store) fail("Rank 0 cannot reach {}. Check MASTER_ADDR and MASTER_PORT.", problem);
  store->set(kPortKey, std::to_string(port_of(listener)));
  // `set` does not wait for the store, and this does.
  store->wait({kPortKey});
  return listener;
}

void close_meeting(const Launch& launch) {
  std::error_code ignored;
  if (launch.meeting == Meeting::kFile) fs::remove(launch.file, ignored);
}

Greeted call_leader(const Launch& launch) {
  Caller caller(launch);
  const Stopwatch clock;
  bool has_told = false;
  for (int pause_ms = 5;; pause_ms = std::min(2 * pause_ms, 250)) {
    if (auto greeted = caller.call()) return std::move(*greeted);
    if (clock.seconds() >= launch.join_timeout_s) {
      fail(
          "Rank {} has not reached rank 0 within {:g} s ({}). Check that it runs, and the address, "
          "the port and the firewall; or raise --join_timeout.",
          launch.rank, launch.join_timeout_s, caller.problem());
    }
    if (clock.seconds() > kQuietWaitS && !std::exchange(has_told, true)) {
      log::info("Rank {} waits up to {:g} s for rank 0 ({}).", launch.rank, launch.join_timeout_s,
                caller.problem());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
  }
}

}  // namespace sinew
