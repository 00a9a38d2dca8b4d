#include "serve/access.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/api_key.h"
#include "base/text.h"

namespace sinew {
namespace {

bool is_ip_address(int family, std::string_view text) {
  in6_addr parsed{};
  return inet_pton(family, std::string(text).c_str(), &parsed) == 1;
}

/// Whether no stranger's DNS can have led to this `Host`.
bool is_trusted_host(const ServerOptions& options, std::string_view host) {
  if (host.starts_with('[')) return is_ip_address(AF_INET6, host.substr(1, host.find(']') - 1));
  const std::string name = lower_case(host.substr(0, host.find(':')));
  const auto is_named = [&](std::string_view allowed) {
    return lower_case(allowed) == name || lower_case(allowed) == lower_case(host);
  };
  return is_ip_address(AF_INET, name) || name == "localhost" || is_named(options.host) ||
         std::ranges::any_of(options.allowed_hosts, is_named);
}

/// Some libraries that are no browsers send the server's own address as their origin.
bool is_trusted_origin(const ServerOptions& options, const AccessHeaders& headers) {
  const std::string origin = lower_case(headers.origin);
  const std::string host = lower_case(headers.host);
  if (origin == "http://" + host || origin == "https://" + host) {
    if (is_trusted_host(options, host)) return true;
  }
  return std::ranges::any_of(options.allowed_origins, [&](const std::string& allowed) {
    return lower_case(allowed) == origin || lower_case(allowed) == origin + "/";
  });
}

/// Takes a time that depends only on the length of what was sent.
bool presents_key(std::string_view authorization, std::string_view key) {
  const std::size_t space = authorization.find(' ');
  const std::string scheme = lower_case(authorization.substr(0, space));
  if (space == std::string_view::npos || (scheme != "api-key" && scheme != "bearer")) return false;
  const std::string_view given = trim(authorization.substr(space));
  std::size_t difference = given.size() ^ key.size();
  for (std::size_t i = 0; i < given.size(); ++i) {
    difference |= static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

}  // namespace

bool is_loopback_address(std::string_view address) {
  return address == "::1" || address.starts_with("127.") || address.starts_with("::ffff:127.");
}

std::optional<std::string> exposure_warning(const ServerOptions& options,
                                            std::string_view address) {
  if (is_loopback_address(address) || !options.api_key.empty()) return std::nullopt;
  return fmt::format(
      "The server listens on {} without an API key, so anybody who can reach this machine can use "
      "the policy. Set {} or --api_key_file.",
      address, kKeyVariable);
}

std::optional<Response> access_refusal(const ServerOptions& options, std::string_view address,
                                       const AccessHeaders& headers) {
  if (!headers.origin.empty() && !is_trusted_origin(options, headers)) {
    return Response{HttpStatus::kForbidden,
                    fmt::format("The web page at \"{:.100}\" may not use this server. If it is "
                                "yours, add it to --allowed_origins.",
                                headers.origin)};
  }
  if (!options.api_key.empty()) {
    if (presents_key(headers.authorization, options.api_key)) return std::nullopt;
    return Response{HttpStatus::kUnauthorized,
                    "The API key is missing or wrong. Send it in the Authorization header, after "
                    "the word Api-Key; openpi's client takes it as api_key."};
  }
  // A browser's GET has no Origin. An exposed server is known by names that it cannot list.
  if (is_loopback_address(address) && !headers.host.empty() &&
      !is_trusted_host(options, headers.host)) {
    return Response{HttpStatus::kForbidden,
                    fmt::format("This server does not answer to the name \"{:.100}\". Use its "
                                "address, or add the name to --allowed_hosts.",
                                headers.host)};
  }
  return std::nullopt;
}

}  // namespace sinew
