#pragma once

#include <cstdint>
#include <string>

namespace sinew {

/// HTTP's codes. A WebSocket's requests have them too, though only the metrics show it.
enum class HttpStatus : std::uint16_t {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kWrongMethod = 405,
  kTooLarge = 413,
  kWrongMediaType = 415,
  kPolicyFailed = 500,
  kUnavailable = 503,
};

struct Response {
  HttpStatus status = HttpStatus::kOk;
  /// Unless the status is `kOk`, a message for the user.
  std::string body;
  const char* media_type = "application/json";
  /// For the header of that name, or empty.
  std::string server_timing;
};

}  // namespace sinew
