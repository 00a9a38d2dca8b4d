#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace sinew::test {

struct ProxiedRequest {
  std::string method;
  /// As sent, percent-encoded and with its query: "/BUCKET/a%20b?uploads".
  std::string target;
  /// By lower-case name.
  std::map<std::string, std::string> headers;
};

/// What the proxy does with one request.
struct Fault {
  enum class Kind : std::uint8_t {
    kNone,         // Passes it on.
    kReply,        // Answers by itself, with `status` and the S3 error `code`.
    kCutRequest,   // Closes the connection before the server has seen it.
    kCutReply,     // Passes it on, and closes the connection half way through the reply.
    kStall,        // Never answers.
    kDamageReply,  // Changes a byte of the reply's body.
  };
  Kind kind = Kind::kNone;
  int status = 0;
  std::string code;
  /// For kReply: sent in place of the error, and more header lines, each ending in "\r\n".
  std::string body;
  std::string headers;

  static Fault reply(int status, std::string code) {
    return {Kind::kReply, status, std::move(code)};
  }
};

/// Stands between a client and an HTTP server, both on 127.0.0.1, one request to a connection.
class FaultProxy {
 public:
  explicit FaultProxy(int server_port);
  ~FaultProxy();
  FaultProxy(const FaultProxy&) = delete;
  FaultProxy& operator=(const FaultProxy&) = delete;

  [[nodiscard]] int port() const { return port_; }
  void set_faults(std::function<Fault(const ProxiedRequest&)> choose);
  void set_away(bool away);
  [[nodiscard]] std::vector<ProxiedRequest> requests() const;

 private:
  void accept_all();
  void serve(int client);
  [[nodiscard]] std::string ask_server(const std::string& request) const;

  int server_port_;
  /// Bound but deaf, so that nobody else gets the port while the server is away.
  int placeholder_;
  int port_;
  int listener_ = -1;
  std::thread acceptor_;
  mutable std::mutex mutex_;
  std::function<Fault(const ProxiedRequest&)> choose_;
  std::vector<ProxiedRequest> requests_;
  std::set<int> clients_;
  std::vector<std::jthread> workers_;
};

/// A socket that is bound to that port of 127.0.0.1, or to a free one for 0. Another may listen on
/// the port as long as this one does not.
int bind_loopback(int port);
int port_of(int socket);

}  // namespace sinew::test
