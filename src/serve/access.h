#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "serve/options.h"
#include "serve/response.h"

// Who may use the server.
namespace sinew {

/// Whether only this machine can reach the IP address.
bool is_loopback_address(std::string_view address);

/// What to tell a user whose server listens on the IP address `address`, if anything.
std::optional<std::string> exposure_warning(const ServerOptions& options, std::string_view address);

/// Headers of a request, each empty if absent.
struct AccessHeaders {
  std::string_view host;
  std::string_view origin;
  std::string_view authorization;
};

/// Refuses a request without the key, and one that a web page has made a browser send, whether
/// from another origin or by rebinding its own name to this server, which listens on `address`.
std::optional<Response> access_refusal(const ServerOptions& options, std::string_view address,
                                       const AccessHeaders& headers);

}  // namespace sinew
