#include "support/fault_proxy.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <sstream>

#include "base/error.h"
#include "base/text.h"

namespace sinew::test {
namespace {

constexpr std::string_view kEndOfHead = "\r\n\r\n";

sockaddr_in loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

/// False once the other side has closed.
bool receive_more(int socket, std::string& bytes) {
  std::array<char, 65536> buffer;  // NOLINT(*-member-init): `recv` fills it.
  const ssize_t count = recv(socket, buffer.data(), buffer.size(), 0);
  if (count > 0) bytes.append(buffer.data(), count);
  return count > 0;
}

void send_all(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count <= 0) return;
    bytes.remove_prefix(count);
  }
}

ProxiedRequest parse_head(const std::string& head) {
  std::istringstream lines(head);
  ProxiedRequest request;
  lines >> request.method >> request.target;
  for (std::string line; std::getline(lines, line);) {
    const std::size_t colon = line.find(':');
    if (colon == std::string::npos) continue;
    request.headers[lower_case(line.substr(0, colon))] = trim(line.substr(colon + 1));
  }
  return request;
}

std::string own_reply(const Fault& fault, const ProxiedRequest& request) {
  const std::string body =
      fault.body.empty()
          ? fmt::format("<Error><Code>{}</Code><Message>Injected</Message></Error>", fault.code)
          : fault.body;
  return fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}",
                     fault.status, body.size(), fault.headers,
                     request.method == "HEAD" ? "" : body);
}

}  // namespace

int bind_loopback(int port) {
  const int bound = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  setsockopt(bound, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const sockaddr_in address = loopback(port);
  if (bind(bound, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    fail("Cannot bind port {} of loopback.", port);
  }
  return bound;
}

int port_of(int socket) {
  sockaddr_in address{};
  socklen_t size = sizeof(address);
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin_port);
}

FaultProxy::FaultProxy(int server_port)
    : server_port_(server_port), placeholder_(bind_loopback(0)), port_(port_of(placeholder_)) {
  set_away(false);
}

FaultProxy::~FaultProxy() {
  set_away(true);
  workers_.clear();
  ::close(placeholder_);
}

void FaultProxy::set_faults(std::function<Fault(const ProxiedRequest&)> choose) {
  const std::scoped_lock lock(mutex_);
  choose_ = std::move(choose);
}

void FaultProxy::set_away(bool away) {
  if (away == (listener_ < 0)) return;
  if (!away) {
    listener_ = bind_loopback(port_);
    listen(listener_, SOMAXCONN);
    acceptor_ = std::thread([this] { accept_all(); });
    return;
  }
  shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  ::close(std::exchange(listener_, -1));
  const std::scoped_lock lock(mutex_);
  for (const int client : clients_) shutdown(client, SHUT_RDWR);
}

std::vector<ProxiedRequest> FaultProxy::requests() const {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

void FaultProxy::accept_all() {
  for (int client = 0; (client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    const std::scoped_lock lock(mutex_);
    clients_.insert(client);
    workers_.emplace_back([this, client] {
      serve(client);
      const std::scoped_lock again(mutex_);
      clients_.erase(client);
      ::close(client);
    });
  }
}

std::string FaultProxy::ask_server(const std::string& request) const {
  const int server = bind_loopback(0);
  const sockaddr_in address = loopback(server_port_);
  std::string reply;
  if (connect(server, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    send_all(server, request);
    while (receive_more(server, reply)) {
    }
  }
  ::close(server);
  return reply;
}

void FaultProxy::serve(int client) {
  std::string body;
  while (body.find(kEndOfHead) == std::string::npos) {
    if (!receive_more(client, body)) return;
  }
  const std::string head = body.substr(0, body.find(kEndOfHead));
  body.erase(0, head.size() + kEndOfHead.size());
  const ProxiedRequest request = parse_head(head);
  if (request.headers.contains("expect")) send_all(client, "HTTP/1.1 100 Continue\r\n\r\n");
  const auto length = request.headers.find("content-length");
  const std::size_t size = length == request.headers.end() ? 0 : std::stoul(length->second);
  while (body.size() < size) {
    if (!receive_more(client, body)) return;
  }

  std::unique_lock lock(mutex_);
  requests_.push_back(request);
  const Fault fault = choose_ ? choose_(request) : Fault();
  lock.unlock();
  if (fault.kind == Fault::Kind::kReply) send_all(client, own_reply(fault, request));
  while (fault.kind == Fault::Kind::kStall && receive_more(client, body)) {
  }
  if (fault.kind == Fault::Kind::kReply || fault.kind == Fault::Kind::kCutRequest ||
      fault.kind == Fault::Kind::kStall) {
    return;
  }
  std::string reply = ask_server(replace_all(head, "\r\nExpect: 100-continue", "") +
                                 "\r\nConnection: close\r\n\r\n" + body);
  const bool has_body = !reply.empty() && !reply.ends_with(kEndOfHead);
  if (fault.kind == Fault::Kind::kDamageReply && has_body) reply.back() ^= 1;
  if (fault.kind == Fault::Kind::kCutReply) {
    reply.resize(has_body ? (reply.find(kEndOfHead) + kEndOfHead.size() + reply.size()) / 2 : 0);
  }
  send_all(client, reply);
}

}  // namespace sinew::test
