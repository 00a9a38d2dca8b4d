#pragma once

#include <poll.h>

#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "base/descriptor.h"
#include "base/json.h"
#include "base/progress.h"

namespace sinew {

/// Listens where peers that connect to `host` arrive: on that address if it is one of this
/// machine's, and for a name on all. Port 0 is any free one.
Descriptor listen_for(const std::string& host, int port);
int port_of(const Descriptor& listener);

/// An empty descriptor and the reason in `problem`, if there is no connection within two seconds.
Descriptor connect_to(const std::string& host, int port, std::string& problem);

std::string host_name();
/// Tells apart machines that have one host name, as those made from one image often do.
std::string boot_id();

/// A connection that carries one JSON object a line. No call blocks.
class Channel {
 public:
  Channel() = default;
  explicit Channel(Descriptor socket);

  void send(const Json& message);
  /// Sends what `send` could not, and reads what has arrived.
  void transfer();
  /// The next message that `transfer` has read. Anything but a message closes the channel.
  std::optional<Json> receive();

  [[nodiscard]] pollfd interest() const;
  /// Messages from before the end can still be received.
  [[nodiscard]] bool is_closed() const { return !socket_; }
  [[nodiscard]] bool got_nonsense() const { return got_nonsense_; }
  /// The numeric address of this end, or "" for a connection that does not leave the machine.
  [[nodiscard]] std::string outward_address() const;

 private:
  void flush();

  Descriptor socket_;
  std::string incoming_;
  std::string outgoing_;
  bool got_nonsense_ = false;
};

/// Counts only the time in which this process has run, so that nobody is blamed for the silence of
/// a job that was suspended as a whole. It must be read at least every `kTickMs`.
class AwakeClock {
 public:
  static constexpr int kTickMs = 100;

  double seconds();

 private:
  Stopwatch lap_;
  double seconds_ = 0;
};

}  // namespace sinew
