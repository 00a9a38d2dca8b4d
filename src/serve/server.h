#pragma once

#include <functional>
#include <memory>
#include <string>

#include "policies/policy.h"
#include "serve/options.h"

namespace sinew {

/// openpi's WebSocket protocol, OpenVLA's `POST /act`, `/healthz` and `/metrics`, on one port.
class Server {
 public:
  /// Takes the port, so that a clash shows before the policy is loaded. Until `listen`, clients are
  /// refused as if nothing were there.
  explicit Server(ServerOptions options);
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  [[nodiscard]] int port() const;
  /// "ws://127.0.0.1:8000".
  [[nodiscard]] std::string url() const;

  /// From now on clients are kept waiting for `run`, which calls this too.
  void listen();

  /// Serves until `should_stop`, which another thread asks several times a second, and then
  /// finishes the requests in hand. The policy runs on the calling thread. Call it once.
  void run(Policy& policy, const std::function<bool()>& should_stop);

 private:
  struct Socket;
  std::unique_ptr<Socket> socket_;
};

}  // namespace sinew
