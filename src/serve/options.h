#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/options.h"

namespace sinew {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  /// Empty for none. It has no flag, since other users can read a command line.
  std::string api_key;
  std::vector<std::string> allowed_origins;
  std::vector<std::string> allowed_hosts;
  std::string default_prompt;
  /// As in `SessionOptions`. It has no flag.
  std::vector<std::string> unnorm_keys;
  std::uint64_t seed = 1000;
  std::int64_t batch_size = 8;
  double batch_wait_ms = 0;
  std::int64_t max_connections = 256;
  std::int64_t max_queue = 128;
  std::int64_t max_request_mb = 64;
  double timeout_s = 60;

  void describe(Options& options);
  [[nodiscard]] std::int64_t max_request_bytes() const { return max_request_mb * 1024 * 1024; }
};

}  // namespace sinew
