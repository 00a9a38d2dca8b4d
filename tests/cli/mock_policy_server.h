#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>

#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/base64.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "formats/msgpack.h"
#include "storage/checksum.h"

namespace sinew::test {

/// A WebSocket server on loopback that greets as openpi's does, and answers with any bytes at all.
class MockPolicyServer {
 public:
  enum Opcode : std::uint8_t {
    kMore = 0,
    kText = 1,
    kBinary = 2,
    kClose = 8,
    kPing = 9,
    kPong = 10
  };
  /// The bytes to send for a request, or nothing to hang up. Called on one thread for each client.
  using Answer = std::function<std::optional<std::string>(const Message&)>;

  static std::string frame(Opcode opcode, std::string_view payload, bool is_last = true) {
    std::string head{static_cast<char>(opcode | (is_last ? 0x80U : 0U))};
    if (payload.size() < 126) return (head += static_cast<char>(payload.size())) += payload;
    head += {126, static_cast<char>(payload.size() >> 8U), static_cast<char>(payload.size())};
    return head += payload;
  }

  /// It has its port at once, and refuses connections until `listen`.
  explicit MockPolicyServer(Answer answer) : answer_(std::move(answer)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(listener_.get(), generic, size) != 0) fail("Cannot bind to loopback.");
    getsockname(listener_.get(), generic, &size);
    port_ = ntohs(address.sin_port);
  }
  MockPolicyServer(const MockPolicyServer&) = delete;
  MockPolicyServer& operator=(const MockPolicyServer&) = delete;
  ~MockPolicyServer() { shutdown(listener_.get(), SHUT_RDWR); }

  void listen() {
    ::listen(listener_.get(), SOMAXCONN);
    acceptor_ = std::jthread([this] {
      std::list<std::jthread> workers;
      for (int client = 0; (client = accept4(listener_.get(), nullptr, nullptr, 0)) >= 0;) {
        workers.emplace_back([this, client] { serve(Descriptor(client).get()); });
      }
    });
  }

  [[nodiscard]] int port() const { return port_; }
  [[nodiscard]] std::string url() const { return fmt::format("ws://127.0.0.1:{}", port_); }

  struct Seen {
    std::vector<std::string> handshakes;
    std::vector<Message> requests;
    int pongs = 0;
  };
  [[nodiscard]] Seen seen() const {
    const std::scoped_lock lock(mutex_);
    return seen_;
  }

  /// What it sends once a pong has come.
  std::string after_pong;
  /// If set, it answers handshakes with this HTTP status.
  int refusal = 0;
  /// It hangs up on the handshake of this number, counted from 1.
  std::size_t dropped_handshake = 0;

 private:
  /// Shorter at the connection's end.
  static std::string take(int client, std::size_t count) {
    std::string bytes(count, '\0');
    if (count > 0)
      bytes.resize(std::max<ssize_t>(recv(client, bytes.data(), count, MSG_WAITALL), 0));
    return bytes;
  }

  static void give(int client, std::string_view bytes) {
    send(client, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  static std::string acceptance(const std::string& handshake) {
    constexpr std::string_view kHeader = "Sec-WebSocket-Key: ";
    Checksum sha1(Checksum::Kind::kSha1);
    sha1.add(handshake.substr(handshake.find(kHeader) + kHeader.size(), 24));
    sha1.add("258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    const std::string hex = sha1.finish();
    std::string digest;
    for (std::size_t i = 0; i < hex.size(); i += 2) {
      digest += static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16));
    }
    return "HTTP/1.1 101 -\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: " +
           encode_base64(digest) + "\r\n\r\n";
  }

  /// The opcode and the payload of a client's next frame.
  static std::pair<int, std::string> next_frame(int client) {
    const std::string head = take(client, 2);
    if (head.size() < 2) return {kClose, ""};
    std::size_t size = static_cast<unsigned char>(head[1]) % 128;
    if (size >= 126) {
      const std::string digits = take(client, std::exchange(size, 0) == 126 ? 2 : 8);
      for (const unsigned char digit : digits) size = (size * 256) + digit;
    }
    const std::string mask = take(client, 4);
    std::string payload = take(client, size);
    if (mask.size() < 4 || payload.size() < size) return {kClose, ""};
    for (std::size_t i = 0; i < size; ++i) payload[i] = static_cast<char>(payload[i] ^ mask[i % 4]);
    return {head[0] & 15, payload};
  }

  void note(const std::function<void(Seen&)>& change) {
    const std::scoped_lock lock(mutex_);
    change(seen_);
  }

  void serve(int client) {
    std::string handshake;
    while (!handshake.ends_with("\r\n\r\n")) {
      const std::string byte = take(client, 1);
      if (byte.empty()) return;
      handshake += byte;
    }
    bool is_dropped = false;
    note([&](Seen& seen) {
      seen.handshakes.push_back(handshake);
      is_dropped = seen.handshakes.size() == dropped_handshake;
    });
    if (is_dropped) return;
    if (refusal != 0) {
      give(client, fmt::format("HTTP/1.1 {} -\r\nContent-Length: 0\r\n\r\n", refusal));
      return;
    }
    give(client, acceptance(handshake) + frame(kBinary, pack_message({})));
    while (true) {
      const auto [opcode, payload] = next_frame(client);
      if (opcode == kClose) return;
      if (opcode == kPong) {
        note([](Seen& seen) { ++seen.pongs; });
        give(client, after_pong);
        continue;
      }
      const Message request = unpack_message(payload, "The request");
      note([&](Seen& seen) { seen.requests.push_back(request); });
      const std::optional<std::string> bytes = answer_(request);
      if (!bytes) return;
      give(client, *bytes);
    }
  }

  Answer answer_;
  Descriptor listener_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  int port_ = 0;
  mutable std::mutex mutex_;
  Seen seen_;
  std::jthread acceptor_;
};

}  // namespace sinew::test
