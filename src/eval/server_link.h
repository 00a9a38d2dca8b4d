#pragma once

#include <optional>
#include <string>

#include "base/files.h"
#include "formats/message.h"
#include "storage/websocket.h"

// The client's side of openpi's protocol: a greeting, then one reply for each request.
namespace sinew {

struct ServerAddress {
  std::string url;
  std::string api_key;
  /// How long a greeting or a reply may take.
  double timeout_s = 0;

  /// Checks the URL, and takes the key from the file if one is named, or else from SINEW_API_KEY.
  static ServerAddress of(const std::string& url, const fs::path& api_key_file, double timeout_s);
  /// The URL without its login and its query, which may hold secrets.
  [[nodiscard]] std::string shown() const;
};

/// One connection, which opens in the background. The address must outlive it. Whatever waits gives
/// nothing after `stop_requested`, and fails if the server sends an error, goes away or is too
/// slow.
class ServerLink {
 public:
  explicit ServerLink(const ServerAddress& address);

  /// The server's metadata. Call it first. A connection that does not open is tried again, at least
  /// once and for `wait_s`.
  std::optional<Json> greeting(double wait_s);
  /// Returns at once, so that many links can wait for their replies together.
  void ask(std::string request) { socket_->send(std::move(request)); }
  std::optional<Message> reply();

 private:
  void open();

  const ServerAddress* address_;
  std::optional<WebSocket> socket_;
};

}  // namespace sinew
