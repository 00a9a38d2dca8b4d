#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "serve/response.h"

namespace sinew {

/// What `/metrics` shows. All calls are thread-safe.
class ServerMetrics {
 public:
  ServerMetrics();

  /// `endpoint` is a literal, such as "websocket".
  void count_request(std::string_view endpoint, HttpStatus status);
  void observe_reply(double queue_s, double total_s);
  void observe_batch(std::int64_t size, double inference_s);

  struct Gauges {
    std::string_view policy_type;
    std::int64_t connections = 0;
    std::int64_t queue_length = 0;
  };
  /// In Prometheus's text format.
  [[nodiscard]] std::string text(const Gauges& now) const;

 private:
  struct Histogram {
    std::span<const double> bounds;
    /// Of the values up to each bound.
    std::vector<std::int64_t> counts = std::vector<std::int64_t>(bounds.size());
    std::int64_t count = 0;
    double sum = 0;

    void observe(double value);
    [[nodiscard]] std::string text(std::string_view name, std::string_view help) const;
  };

  mutable std::mutex mutex_;
  std::map<std::pair<std::string_view, HttpStatus>, std::int64_t> requests_;
  Histogram total_;
  Histogram queue_;
  Histogram inference_;
  Histogram batch_size_;
};

}  // namespace sinew
