#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/log.h"
#include "policies/policy.h"
#include "serve/access.h"
#include "serve/metrics.h"
#include "serve/options.h"
#include "serve/response.h"
#include "serve/scheduler.h"

namespace sinew {

/// What matters of an HTTP request before its body.
struct RequestHead {
  std::string_view method;
  std::string_view target;
  std::string_view media_type;
  bool asks_for_websocket = false;
  AccessHeaders access;
};

/// How to hand work to one of the server's threads.
struct ServerThreads {
  using Post = std::function<void(std::function<void()>)>;
  /// It must never be kept waiting.
  Post network;
  /// For requests that take long to read.
  Post decoder;
};

/// What a server's connections share, and all that it decides, with no socket in it. It belongs to
/// the network thread, though the scheduler and the metrics are thread-safe.
class Service {
 public:
  /// `address` is the IP address that the server listens on. `spec` must outlive the service.
  Service(ServerOptions options, std::string address, const PolicySpec& spec,
          ServerThreads threads);

  /// The response, or nothing if a `Conversation` is to follow: a WebSocket's, or for the body of
  /// a `POST /act`. `has_seat` says that the connection has had one before.
  std::optional<Response> route(const RequestHead& head, bool has_seat);

  /// Counts a response. A refusal is also logged, and its message made fit to send.
  Response accounted(std::string_view endpoint, Response response);
  [[nodiscard]] Response too_large() const;
  [[nodiscard]] static Response stopping();
  /// Logs a line, unless it has been logged before.
  void log_once(log::Level level, std::string_view line);

  /// The first message of a WebSocket.
  [[nodiscard]] const std::string& greeting() const { return greeting_; }
  [[nodiscard]] const ServerOptions& options() const { return options_; }
  [[nodiscard]] const ServerThreads& threads() const { return threads_; }
  ServerMetrics& metrics() { return metrics_; }
  Scheduler& scheduler() { return scheduler_; }

  /// Takes one of `max_connections`, until `close_session`.
  Session open_session();
  void close_session() { --open_sessions_; }

 private:
  ServerOptions options_;
  std::string address_;
  const PolicySpec* spec_;
  ServerThreads threads_;
  std::string greeting_;
  ServerMetrics metrics_;
  Scheduler scheduler_{options_, metrics_};
  std::int64_t open_sessions_ = 0;
  std::uint64_t sessions_ = 0;
  std::set<std::string> logged_;
};

}  // namespace sinew
