#include "serve/client.h"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <stdexcept>

#include "formats/msgpack.h"

namespace sinew::test {

RawClient::RawClient(int port) : socket_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const timeval patience{.tv_sec = 30};
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    fail("The connection was refused.");
  }
}

void RawClient::write(std::string_view bytes) const {
  if (::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes)) {
    throw std::runtime_error("The server has stopped reading.");
  }
}

std::string RawClient::read(std::size_t count) const {
  std::string bytes(count, '\0');
  if (count > 0 && ::recv(socket_.get(), bytes.data(), count, MSG_WAITALL) != std::ssize(bytes)) {
    throw std::runtime_error("The server has stopped writing.");
  }
  return bytes;
}

bool RawClient::is_dropped() const {
  std::array<char, 65536> bytes{};
  ssize_t count = 1;
  while (count > 0) count = ::recv(socket_.get(), bytes.data(), bytes.size(), 0);
  return count == 0 || errno == ECONNRESET;
}

RawClient::HttpReply RawClient::http(std::string_view line, std::string_view body,
                                     std::string_view headers) const {
  write(fmt::format("{} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n{}\r\n{}", line,
                    body.size(), headers, body));
  return read_http();
}

RawClient::HttpReply RawClient::read_http() const {
  HttpReply reply;
  while (!reply.head.ends_with("\r\n\r\n")) reply.head += read(1);
  reply.status = std::stoi(reply.head.substr(reply.head.find(' ')));
  constexpr std::string_view kLength = "Content-Length: ";
  if (const std::size_t at = reply.head.find(kLength); at != std::string::npos) {
    reply.body = read(std::stoul(reply.head.substr(at + kLength.size())));
  }
  return reply;
}

RawClient::HttpReply RawClient::upgrade(std::string_view headers) const {
  return http(
      "GET /", "",
      fmt::format("Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
                  "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n{}",
                  headers));
}

std::string RawClient::frame_bytes(const Frame& frame) {
  const std::size_t size = frame.payload.size();
  const int length_bytes = size < 126 ? 0 : size < 65536 ? 2 : 8;
  std::string bytes;
  bytes += static_cast<char>(0x80 | static_cast<int>(frame.opcode));
  bytes += static_cast<char>(0x80 | (length_bytes == 0 ? size : length_bytes == 2 ? 126 : 127));
  for (int i = length_bytes - 1; i >= 0; --i) bytes += static_cast<char>(size >> (8 * i));
  return bytes + std::string(4, '\0') + frame.payload;  // A mask that changes nothing.
}

RawClient::Frame RawClient::read_frame() const {
  const std::string head = read(2);
  std::size_t size = head[1] & 0x7F;
  if (size >= 126) {
    const std::string length = read(size == 126 ? 2 : 8);
    size = 0;
    for (const unsigned char byte : length) size = (size << 8U) | byte;
  }
  return {static_cast<Opcode>(head[0] & 0x0F), read(size)};
}

void RawClient::send(const Message& request) const {
  write(frame_bytes({.payload = pack_message(request)}));
}

Message RawClient::receive() const {
  const Frame frame = read_frame();
  if (frame.opcode != Opcode::kBinary) fail("{}", frame.payload);
  return unpack_message(frame.payload, "The reply");
}

}  // namespace sinew::test
