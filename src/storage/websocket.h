#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace sinew {

/// A client of ws:// and wss://, with the proxies and authorities of `HttpClient`. A thread of its
/// own connects, sends, and answers pings, so no call blocks but `receive`.
class WebSocket {
 public:
  struct Event {
    /// A message, or the connection's end, after which nothing comes. `kUnreachable` is an end
    /// before the connection opened that may pass, as while a server starts.
    enum class Kind : std::uint8_t { kBinary, kText, kUnreachable, kEnded };

    Kind kind = Kind::kEnded;
    /// The message, of at most 64 MiB, or the reason.
    std::string content;
    /// Of a handshake that was refused.
    int http_status = 0;
  };

  /// `authorization` is the value of that header, or empty.
  WebSocket(const std::string& url, const std::string& authorization);
  WebSocket(const WebSocket&) = delete;
  WebSocket& operator=(const WebSocket&) = delete;
  ~WebSocket() = default;

  /// Queues a binary message.
  void send(std::string bytes);
  /// The next event, unless it takes longer than `patience`.
  std::optional<Event> receive(std::chrono::milliseconds patience);

 private:
  class Connection;
  std::shared_ptr<Connection> connection_;
};

}  // namespace sinew
