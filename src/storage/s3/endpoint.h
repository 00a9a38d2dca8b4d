#pragma once

#include <string>
#include <string_view>

#include "storage/object_store.h"
#include "storage/s3/sdk.h"

namespace sinew::s3 {

/// Where a bucket's requests go.
struct Endpoint {
  std::string bucket;
  /// "http" or "https".
  std::string scheme;
  /// HOST[:PORT], without the bucket. Empty for AWS's own, which follows the region.
  std::string server;
  std::string region;
  bool is_virtual = false;
  bool is_obs = false;
  std::string ca_bundle;
  bool verifies_certificate = true;

  /// "https://HOST[:PORT]", without the bucket.
  [[nodiscard]] std::string origin() const;
  /// The Host header.
  [[nodiscard]] std::string host() const;
  /// Encoded. An empty `key` gives the bucket's own.
  [[nodiscard]] std::string path(std::string_view key) const;
  [[nodiscard]] bool is_aws() const { return server.empty() || server.ends_with(".amazonaws.com"); }
  /// Whether BUCKET.HOST can be a name at all, which it cannot with an IP address.
  [[nodiscard]] bool can_be_virtual() const;
};

/// Chooses from the options, then the environment, then the profile. Uses no network.
Endpoint choose_endpoint(const ObjectUrl& url, const StoreOptions& options, const Profile& profile);

/// With %XX for all but letters, digits, "-._~" and the characters in `kept`.
std::string percent_encode(std::string_view text, std::string_view kept = "");
/// As listings are encoded: '+' is a space.
std::string percent_decode(std::string_view text);

}  // namespace sinew::s3
