#include "serve/metrics.h"

#include <fmt/format.h>

#include <array>

#include "base/system.h"

namespace sinew {
namespace {

constexpr std::array kSecondsBounds{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                    0.25,   0.5,   1.0,    2.5,   5.0,  10.0,  30.0};
constexpr std::array kBatchSizeBounds{1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0};

std::string metric_heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
}

std::string gauge_text(std::string_view name, std::string_view help, std::int64_t value,
                       std::string_view labels = "") {
  return metric_heading(name, "gauge", help) + fmt::format("{}{} {}\n", name, labels, value);
}

}  // namespace

void ServerMetrics::Histogram::observe(double value) {
  for (std::size_t i = 0; i < bounds.size(); ++i) counts[i] += value <= bounds[i] ? 1 : 0;
  ++count;
  sum += value;
}

std::string ServerMetrics::Histogram::text(std::string_view name, std::string_view help) const {
  std::string lines = metric_heading(name, "histogram", help);
  for (std::size_t i = 0; i < bounds.size(); ++i) {
    lines += fmt::format("{}_bucket{{le=\"{}\"}} {}\n", name, bounds[i], counts[i]);
  }
  return lines + fmt::format("{0}_bucket{{le=\"+Inf\"}} {1}\n{0}_sum {2}\n{0}_count {1}\n", name,
                             count, sum);
}

ServerMetrics::ServerMetrics()
    : total_{kSecondsBounds},
      queue_{kSecondsBounds},
      inference_{kSecondsBounds},
      batch_size_{kBatchSizeBounds} {}

void ServerMetrics::count_request(std::string_view endpoint, HttpStatus status) {
  const std::scoped_lock lock(mutex_);
  ++requests_[{endpoint, status}];
}

void ServerMetrics::observe_reply(double queue_s, double total_s) {
  const std::scoped_lock lock(mutex_);
  queue_.observe(queue_s);
  total_.observe(total_s);
}

void ServerMetrics::observe_batch(std::int64_t size, double inference_s) {
  const std::scoped_lock lock(mutex_);
  batch_size_.observe(static_cast<double>(size));
  inference_.observe(inference_s);
}

std::string ServerMetrics::text(const Gauges& now) const {
  std::string lines =
      gauge_text("sinew_server_info", "What is served.", 1,
                 fmt::format(R"({{policy_type="{}",release="{}"}})", now.policy_type, version()));
  lines += gauge_text("sinew_connections", "Clients that are connected.", now.connections);
  lines += gauge_text("sinew_queue_length", "Requests that wait for the policy.", now.queue_length);
  lines += gauge_text("sinew_peak_memory_bytes", "The most memory held.", peak_memory_bytes());
  lines += metric_heading("sinew_requests_total", "counter", "Requests, by their HTTP status.");
  const std::scoped_lock lock(mutex_);
  for (const auto& [labels, count] : requests_) {
    lines += fmt::format("sinew_requests_total{{endpoint=\"{}\",code=\"{}\"}} {}\n", labels.first,
                         static_cast<int>(labels.second), count);
  }
  return lines + total_.text("sinew_request_seconds", "From a request's last byte to its reply.") +
         queue_.text("sinew_queue_seconds", "A request's wait for the policy.") +
         inference_.text("sinew_inference_seconds", "One call of the policy.") +
         batch_size_.text("sinew_batch_size", "Requests in one call of the policy.");
}

}  // namespace sinew
