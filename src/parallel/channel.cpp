#include "parallel/channel.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <memory>
#include <system_error>

namespace sinew {
namespace {

constexpr int kConnectMs = 2000;
constexpr std::size_t kLongestMessage = std::size_t{16} << 20U;

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

AddressList resolve_host(const std::string& host, int port, int flags) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = flags;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) found = nullptr;
  return {found, freeaddrinfo};
}

Descriptor open_socket(const addrinfo& address) {
  return Descriptor(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

void set_socket_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

/// The numeric host and port of a socket's own end or its peer's, or nothing.
std::pair<std::string, std::string> end_of(const Descriptor& socket, decltype(&getsockname) get) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (get(socket.get(), address, &size) != 0 || storage.ss_family == AF_UNIX ||
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  return {host.data(), port.data()};
}

}  // namespace

Descriptor listen_for(const std::string& host, int port) {
  // A name is not looked up: on its own host it often stands for a loopback address.
  const std::string own = host == "localhost" ? "127.0.0.1" : host;
  int error = 0;
  for (const std::string& candidate : {own, std::string("::"), std::string("0.0.0.0")}) {
    const AddressList address = resolve_host(candidate, port, AI_NUMERICHOST);
    if (!address) continue;
    Descriptor listener = open_socket(*address);
    set_socket_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address->ai_family == AF_INET6) set_socket_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (listener && bind(listener.get(), address->ai_addr, address->ai_addrlen) == 0 &&
        listen(listener.get(), SOMAXCONN) == 0) {
      return listener;
    }
    error = errno;
    if (error == EADDRINUSE) {
      fail(
          "Port {} on {} is busy, so rank 0 cannot listen there. End the job that uses it, or give "
          "every node another --master_port.",
          port, host_name());
    }
    if (error == EACCES) break;
  }
  fail("Rank 0 cannot listen on port {}: {}. Give every node another --master_port.", port,
       std::generic_category().message(error));
}

int port_of(const Descriptor& listener) { return std::stoi(end_of(listener, getsockname).second); }

Descriptor connect_to(const std::string& host, int port, std::string& problem) {
  const AddressList addresses = resolve_host(host, port, 0);
  problem = "the name is not known";
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    Descriptor socket = open_socket(*address);
    int error = connect(socket.get(), address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      pollfd writable{.fd = socket.get(), .events = POLLOUT};
      socklen_t size = sizeof(error);
      error = ETIMEDOUT;
      if (poll(&writable, 1, kConnectMs) > 0) {
        getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
      }
    }
    // Who keeps calling a closed port of its own machine may be connected to itself in the end.
    if (error == 0 && end_of(socket, getsockname) == end_of(socket, getpeername)) {
      error = ECONNREFUSED;
    }
    if (error == 0) return socket;
    problem = std::generic_category().message(error);
  }
  return Descriptor();
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string boot_id() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

Channel::Channel(Descriptor socket) : socket_(std::move(socket)) {
  set_socket_option(socket_, IPPROTO_TCP, TCP_NODELAY, 1);
}

void Channel::send(const Json& message) {
  if (is_closed()) return;
  outgoing_ += dump_json(message) + "\n";
  flush();
}

void Channel::flush() {
  if (outgoing_.empty()) return;
  // A broken connection shows when it is read, after the peer's last words.
  const ssize_t sent =
      ::send(socket_.get(), outgoing_.data(), outgoing_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent > 0) outgoing_.erase(0, sent);
}

void Channel::transfer() {
  if (is_closed()) return;
  flush();
  const std::size_t before = incoming_.size();
  constexpr std::size_t kPiece = 16384;
  incoming_.resize(before + kPiece);
  const ssize_t got = recv(socket_.get(), incoming_.data() + before, kPiece, MSG_DONTWAIT);
  if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) socket_ = Descriptor();
  incoming_.resize(before + std::max<ssize_t>(got, 0));
}

std::optional<Json> Channel::receive() {
  if (incoming_.empty()) return std::nullopt;
  if (incoming_.front() == '{' && incoming_.size() <= kLongestMessage) {
    const std::size_t end = incoming_.find('\n');
    if (end == std::string::npos) return std::nullopt;
    try {
      Json message = parse_json(std::string_view(incoming_).substr(0, end), "a message");
      incoming_.erase(0, end + 1);
      if (message.contains("is") && message["is"].is_string()) return message;
    } catch (const Error&) {
      incoming_.clear();
    }
  }
  got_nonsense_ = true;
  incoming_.clear();
  socket_ = Descriptor();
  return std::nullopt;
}

pollfd Channel::interest() const {
  return {.fd = socket_.get(),
          .events = static_cast<short>(outgoing_.empty() ? POLLIN : POLLIN | POLLOUT)};
}

std::string Channel::outward_address() const {
  std::string address = end_of(socket_, getsockname).first;
  if (constexpr std::string_view kMapped = "::ffff:"; address.starts_with(kMapped)) {
    address.erase(0, kMapped.size());
  }
  return address.starts_with("127.") || address == "::1" ? "" : address;
}

double AwakeClock::seconds() {
  seconds_ += std::min(std::exchange(lap_, {}).seconds(), 2.5 * kTickMs / 1000);
  return seconds_;
}

}  // namespace sinew
