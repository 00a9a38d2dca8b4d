#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "serve/service.h"
#include "serve/session.h"

namespace sinew {

enum class WireProtocol : std::uint8_t { kOpenpi, kOpenVla };

/// One connection's requests, from their bytes to those of their replies, one at a time. Call it
/// on the network thread.
class Conversation {
 public:
  Conversation(Service& service, WireProtocol protocol)
      : service_(&service), protocol_(protocol), session_(service.open_session()) {}
  ~Conversation() { service_->close_session(); }
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;

  /// Calls `reply` later, once, on the network thread. `reply` must keep this object alive, and
  /// `owner` the bytes.
  void ask(std::string_view bytes, std::shared_ptr<const void> owner,
           std::function<void(Response)> reply);

  /// The client has gone, so a request of its that has not begun need not be computed.
  void abandon() { is_abandoned_ = true; }

 private:
  void read_and_submit(std::string_view bytes, const std::shared_ptr<const void>& owner);
  std::optional<Response> submit();
  Response response_to(const Scheduler::Answer& answer);
  [[nodiscard]] Response actions_response(const at::Tensor& actions,
                                          const Scheduler::Answer& answer) const;
  void finish(Response response);

  Service* service_;
  WireProtocol protocol_;
  Session session_;
  std::atomic<bool> is_abandoned_ = false;
  std::optional<double> previous_total_s_;

  // Of the request in hand. They pass from thread to thread with it.
  std::function<void(Response)> reply_;
  Scheduler::Clock::time_point arrival_;
  Query query_;
  bool is_wrapped_ = false;
};

}  // namespace sinew
