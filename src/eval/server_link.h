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

/// The server's metadata. If nothing listens yet, it tries again for `wait_s`.
Json await_greeting(const ServerAddress& address, double wait_s);

/// One connection, which opens in the background. The address must outlive it.
class ServerLink {
 public:
  explicit ServerLink(const ServerAddress& address);

  /// Returns at once, so that many links can wait for their replies together.
  void ask(std::string request) { socket_.send(std::move(request)); }
  /// Empty after `stop_requested`. Fails if the server sends an error, goes away or is too slow.
  std::optional<Message> reply();

 private:
  const ServerAddress* address_;
  WebSocket socket_;
  bool is_greeted_ = false;
};

}  // namespace sinew
