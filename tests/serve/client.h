#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/descriptor.h"
#include "formats/message.h"

namespace sinew::test {

/// A client on loopback that does only what it is told to, and so can stall anywhere. A read throws
/// if the connection ends, or nothing comes for half a minute.
class RawClient {
 public:
  explicit RawClient(int port);

  void write(std::string_view bytes) const;
  /// Reads to the end, and returns whether that came in time.
  [[nodiscard]] bool is_dropped() const;

  struct HttpReply {
    int status = 0;
    std::string head;
    std::string body;
  };
  /// `line` is "GET /healthz", and each of `headers` ends in CRLF.
  [[nodiscard]] HttpReply http(std::string_view line, std::string_view body = "",
                               std::string_view headers = "") const;
  [[nodiscard]] HttpReply read_http() const;
  [[nodiscard]] HttpReply upgrade(std::string_view headers = "") const;

  enum class Opcode : std::uint8_t { kText = 1, kBinary = 2, kClose = 8, kPing = 9, kPong = 10 };
  struct Frame {
    Opcode opcode = Opcode::kBinary;
    std::string payload;
  };
  static std::string frame_bytes(const Frame& frame);
  [[nodiscard]] Frame read_frame() const;

  void send(const Message& request) const;
  /// Throws an `Error` with the server's text, if that is what comes.
  [[nodiscard]] Message receive() const;

 private:
  [[nodiscard]] std::string read(std::size_t count) const;

  Descriptor socket_;
};

}  // namespace sinew::test
