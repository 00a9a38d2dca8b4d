#include "storage/s3/diagnosis.h"

#include <algorithm>
#include <cstdlib>
#include <ctime>

#include "base/progress.h"

namespace sinew::s3 {
namespace {

constexpr std::int64_t kLargestSkewS = std::int64_t{15} * 60;
constexpr std::size_t kLongestServerMessage = 200;

bool is_one_of(std::string_view code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

/// How far this machine's clock is ahead of the server's, or 0 if the server does not say.
std::int64_t skew_s(const HttpResponse& response) {
  const std::int64_t there = parse_time(response.header("date"), kHeaderTime);
  return there == 0 ? 0 : std::time(nullptr) - there;
}

Diagnosis diagnose_silence(const HttpResponse& response, const Endpoint& endpoint) {
  // OpenSSL's words for an answer in plain HTTP.
  if (response.failure.find("wrong version number") != std::string::npos) {
    return {StoreFault::kUnreachable,
            fmt::format("the endpoint {} cannot be reached ({}). If it has no TLS, begin "
                        "--remote.endpoint with http://",
                        endpoint.origin(), response.failure)};
  }
  if (!response.failure_is_lasting) {
    return {StoreFault::kUnreachable,
            fmt::format("the endpoint {} cannot be reached ({}). Check --remote.endpoint, the "
                        "network and the proxy variables.",
                        endpoint.origin(), response.failure)};
  }
  if (response.status != 0) return {StoreFault::kOther, response.failure + "."};
  return {StoreFault::kCertificate,
          fmt::format("the certificate of {} is not trusted: {} or --remote.ca_bundle.",
                      endpoint.origin(), response.failure)};
}

Diagnosis diagnose_clock(std::int64_t ahead_s) {
  const std::string amount =
      std::abs(ahead_s) < kLargestSkewS
          ? "too far from"
          : fmt::format("{} {}", format_duration(static_cast<double>(std::abs(ahead_s))),
                        ahead_s > 0 ? "ahead of" : "behind");
  return {StoreFault::kClockSkew,
          fmt::format("clock skew: this machine's clock is {} the server's, which allows 15 "
                      "minutes. Set the time, as with `timedatectl set-ntp true`.",
                      amount)};
}

/// For an answer that refuses the sender.
Diagnosis diagnose_refusal(const std::string& code, const std::string& answer, const Keys& keys) {
  if (keys.access.empty()) {
    return {StoreFault::kCredentials,
            "no credentials were found, and the bucket is not public. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or OBS_ACCESS_KEY_ID and OBS_SECRET_ACCESS_KEY, or name a "
            "profile with --remote.profile."};
  }
  if (code.find("Expired") != std::string::npos || code == "TokenRefreshRequired") {
    return {StoreFault::kExpired,
            fmt::format("the credentials from {} have expired. Renew them. A profile's are picked "
                        "up while Sinew runs, and a variable's cannot be.",
                        keys.source)};
  }
  if (code == "SignatureDoesNotMatch" || code.starts_with("Invalid")) {
    return {StoreFault::kCredentials,
            fmt::format("the credentials from {} are wrong ({}). Check the {}, and that they are "
                        "for this endpoint.",
                        keys.source, code,
                        code == "SignatureDoesNotMatch" ? "secret key" : "access key and token")};
  }
  return {StoreFault::kDenied,
          fmt::format("the user in {} has no permission for that ({}). Check the bucket's policy.",
                      keys.source, answer)};
}

}  // namespace

Diagnosis wrong_addressing(const Endpoint& endpoint) {
  return {StoreFault::kAddressing,
          fmt::format("the addressing style is wrong: {} does not take {} addressing. Use "
                      "--remote.addressing={}{}.",
                      endpoint.origin(), endpoint.is_virtual ? "virtual-host" : "path",
                      endpoint.is_virtual ? "path" : "virtual",
                      endpoint.is_virtual || endpoint.can_be_virtual()
                          ? ""
                          : ", and the server's name in place of its address")};
}

Diagnosis diagnose(const HttpResponse& response, const Endpoint& endpoint, const Keys& keys) {
  const int status = response.status;
  if (status < 300 && !response.failure.empty()) return diagnose_silence(response, endpoint);
  const XmlElement error = parse_xml(response.body);
  const std::string code = error["Code"];
  const std::string answer = code.empty()
                                 ? fmt::format("HTTP {}", status)
                                 : fmt::format("HTTP {} {:.60}: {:?}", status, percent_encode(code),
                                               error["Message"].substr(0, kLongestServerMessage));
  if ((status >= 500 && status != 501) || status == 429 || status == 408 ||
      is_one_of(code, {"SlowDown", "RequestTimeout", "InternalError", "IncompleteBody",
                       "OperationAborted"})) {
    return {StoreFault::kBusy,
            fmt::format("{} is failing or busy ({}). Try again later.", endpoint.origin(), answer)};
  }
  // Some servers blame the signature for a wrong clock.
  if (const std::int64_t ahead_s = skew_s(response);
      code == "RequestTimeTooSkewed" || (status == 403 && std::abs(ahead_s) > kLargestSkewS)) {
    return diagnose_clock(ahead_s);
  }
  if (code == "VirtualHostDomainRequired") return wrong_addressing(endpoint);
  const std::string region = percent_encode(
      error["Region"].empty() ? response.header("x-amz-bucket-region") : error["Region"]);
  if (status < 403 && !region.empty() && region != endpoint.region) {
    return {StoreFault::kRegion,
            fmt::format("the region is wrong: the bucket is in {0}, not in {1}. Use "
                        "--remote.region={0}, and that region's endpoint.",
                        region, endpoint.region),
            region};
  }
  if (code == "NoSuchBucket") {
    return {StoreFault::kNoBucket,
            fmt::format("the bucket \"{}\" does not exist at {}. Check its name and the endpoint, "
                        "or create it.",
                        endpoint.bucket, endpoint.origin())};
  }
  if (status == 404) return {StoreFault::kNoObject, fmt::format("it is not there ({}).", answer)};
  if (status == 412) return {StoreFault::kChanged, "it was replaced meanwhile. Try again."};
  if (is_one_of(code, {"XAmzContentSHA256Mismatch", "BadDigest"})) {
    return {StoreFault::kDamaged, "the server received other bytes than the file had. Try again."};
  }
  if (status == 401 || status == 403 ||
      is_one_of(code, {"ExpiredToken", "TokenRefreshRequired", "InvalidToken"})) {
    return diagnose_refusal(code, answer, keys);
  }
  return {StoreFault::kOther, fmt::format("{} answers {}. Check the URL and --remote.endpoint.",
                                          endpoint.origin(), answer)};
}

std::int64_t parse_time(const std::string& text, const char* pattern) {
  std::tm time{};
  return strptime(text.c_str(), pattern, &time) == nullptr ? 0 : timegm(&time);
}

}  // namespace sinew::s3
