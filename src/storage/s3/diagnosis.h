#pragma once

#include <string>

#include "storage/http.h"
#include "storage/s3/endpoint.h"

namespace sinew::s3 {

struct Diagnosis {
  StoreFault fault = StoreFault::kOther;
  /// The cause and the remedy, to follow "Cannot read URL: ".
  std::string text;
  /// The bucket's true region, where the server names it.
  std::string region;
};

/// Why a request that was signed with `keys` has failed.
Diagnosis diagnose(const HttpResponse& response, const Endpoint& endpoint, const Keys& keys);

/// For a server that does not take the endpoint's addressing style.
Diagnosis wrong_addressing(const Endpoint& endpoint);

/// Seconds since 1970 for a time in that strptime pattern, or 0.
std::int64_t parse_time(const std::string& text, const char* pattern);
constexpr const char* kHeaderTime = "%a, %d %b %Y %H:%M:%S";
constexpr const char* kListingTime = "%Y-%m-%dT%H:%M:%S";

}  // namespace sinew::s3
