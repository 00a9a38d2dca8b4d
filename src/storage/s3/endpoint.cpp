#include "storage/s3/endpoint.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/json.h"
#include "base/text.h"
#include "base/variables.h"

namespace sinew::s3 {
namespace {

std::string first_of(std::initializer_list<std::string> choices) {
  const auto* found = std::ranges::find_if_not(choices, &std::string::empty);
  return found == choices.end() ? "" : *found;
}

bool is_switched_off(const char* variable) {
  const std::string value = first_variable({variable});
  return !value.empty() && !json_as<bool>(Json(value), variable);
}

std::string named_endpoint(const ObjectUrl& url, const StoreOptions& options,
                           const Profile& profile) {
  const std::string of_aws =
      first_of({first_variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}), profile.endpoint});
  const std::string of_modelarts = first_variable({"S3_ENDPOINT"});
  if (url.scheme == "s3") return first_of({options.endpoint, of_aws, of_modelarts});
  std::string named = first_of({options.endpoint, of_modelarts, of_aws});
  if (!named.empty()) return named;
  if (options.region.empty()) {
    fail_usage(
        "{} needs its region or its server: add --remote.region=cn-north-4, say, or "
        "--remote.endpoint=URL, or set S3_ENDPOINT.",
        url.text());
  }
  return fmt::format("https://obs.{}.myhuaweicloud.com", options.region);
}

void set_server(Endpoint& endpoint, std::string named) {
  if (named.find("://") == std::string::npos) {
    named.insert(0, is_switched_off("S3_USE_HTTPS") ? "http://" : "https://");
  }
  while (named.ends_with('/')) named.pop_back();
  const std::string origin = url_origin(named);
  if (origin.empty() || named.find_first_of("/@?#", named.find("://") + 3) != std::string::npos) {
    fail_usage(
        "The endpoint must be https://HOST[:PORT] or http://HOST[:PORT], with no bucket, path or "
        "password. Check --remote.endpoint, AWS_ENDPOINT_URL and S3_ENDPOINT.");
  }
  endpoint.scheme = origin.substr(0, origin.find(':'));
  endpoint.server = origin.substr(origin.rfind('/') + 1);
}

/// REGION in obs.REGION.DOMAIN.TLD and s3.REGION.amazonaws.com.
std::string region_in(const std::string& server) {
  const bool names_one = server.starts_with("obs.") ||
                         (server.starts_with("s3.") && server.ends_with(".amazonaws.com"));
  if (!names_one || std::ranges::count(server, '.') < 3) return "";
  const std::size_t start = server.find('.') + 1;
  return server.substr(start, server.find('.', start) - start);
}

bool prefers_virtual(const Endpoint& endpoint) {
  if (!endpoint.can_be_virtual()) return false;
  if (endpoint.is_obs) return true;
  // AWS's certificate covers no name with a dot in the bucket's part.
  return endpoint.is_aws() && endpoint.bucket.find_first_of("._") == std::string::npos &&
         endpoint.bucket == lower_case(endpoint.bucket);
}

std::string server_of(const Endpoint& endpoint) {
  if (!endpoint.server.empty()) return endpoint.server;
  return fmt::format("s3.{}.amazonaws.com{}", endpoint.region,
                     endpoint.region.starts_with("cn-") ? ".cn" : "");
}

}  // namespace

std::string Endpoint::origin() const { return fmt::format("{}://{}", scheme, server_of(*this)); }

std::string Endpoint::host() const { return (is_virtual ? bucket + "." : "") + server_of(*this); }

std::string Endpoint::path(std::string_view key) const {
  const std::string encoded = "/" + percent_encode(key, "/");
  return is_virtual ? encoded : "/" + bucket + (key.empty() ? "" : encoded);
}

bool Endpoint::can_be_virtual() const {
  return server.empty() || (!server.starts_with('[') &&
                            server.find_first_not_of("0123456789.:") != std::string::npos);
}

Endpoint choose_endpoint(const ObjectUrl& url, const StoreOptions& options,
                         const Profile& profile) {
  Endpoint endpoint{.bucket = url.bucket, .scheme = "https"};
  if (const std::string named = named_endpoint(url, options, profile); !named.empty()) {
    set_server(endpoint, named);
  }
  endpoint.is_obs = url.scheme == "obs" || endpoint.server.starts_with("obs.");
  endpoint.region = first_of({options.region, region_in(endpoint.server),
                              first_variable({"AWS_REGION", "AWS_DEFAULT_REGION", "S3_REGION"}),
                              profile.region, "us-east-1"});
  if (percent_encode(endpoint.region) != endpoint.region) {
    fail_usage("{:?} is not a region. Check --remote.region and AWS_REGION.", endpoint.region);
  }
  const std::string& style = options.addressing == "auto" ? profile.addressing : options.addressing;
  endpoint.is_virtual = style == "virtual" || (style != "path" && prefers_virtual(endpoint));
  endpoint.ca_bundle =
      first_of({options.ca_bundle, first_variable({"AWS_CA_BUNDLE"}), profile.ca_bundle});
  endpoint.verifies_certificate = options.verify_ssl.value_or(!is_switched_off("S3_VERIFY_SSL"));
  return endpoint;
}

std::string percent_encode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isalnum(byte) != 0 ||
        std::string_view("-._~").find(letter) != std::string_view::npos ||
        kept.find(letter) != std::string_view::npos) {
      encoded += letter;
    } else {
      encoded += fmt::format("%{:02X}", byte);
    }
  }
  return encoded;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    const char* digits = &text[i] + 1;
    if (text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      decoded += static_cast<char>(byte);
      i += 2;
    } else {
      decoded += text[i] == '+' ? ' ' : text[i];
    }
  }
  return decoded;
}

}  // namespace sinew::s3
