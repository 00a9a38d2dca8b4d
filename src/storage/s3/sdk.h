#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "storage/http.h"

/// All that Sinew takes from the AWS SDK, which starts with the first of these calls. Its S3 client
/// is not among that: it hashes every body once more, and hides a wrong clock.
namespace sinew::s3 {

/// What an AWS profile says of S3. Empty where it says nothing.
struct Profile {
  std::string endpoint;
  std::string region;
  std::string addressing;
  std::string ca_bundle;
};

/// An empty `name` means AWS_PROFILE, or else the default one. Fails if a named one is missing.
Profile read_profile(const std::string& name);

struct Keys {
  /// Empty if there are none, and requests then go unsigned.
  std::string access;
  std::string secret;
  std::string token;
  /// For messages: "AWS_ACCESS_KEY_ID".
  std::string source;
  std::chrono::system_clock::time_point expiry = std::chrono::system_clock::time_point::max();
};

struct KeySearch {
  /// If it is named, nothing else is tried.
  std::string profile;
  /// Whether EC2's metadata service may be asked.
  bool asks_instance = false;
};

/// The standard chain, read anew: profiles with their roles, processes and single sign-on, web
/// identity, the container's role and the instance's.
Keys find_in_aws_chain(const KeySearch& search);

/// Adds the headers of Signature V4. `target` is the encoded path and query.
void sign(HttpMessage& message, const std::string& target, const std::string& body_sha256,
          const Keys& keys, const std::string& region);

/// Hexadecimal digits as base 64.
std::string hex_to_base64(const std::string& hex);

struct XmlElement {
  std::string name;
  std::string text;
  std::vector<XmlElement> children;

  /// The text of the first child of that name, or "".
  [[nodiscard]] std::string operator[](std::string_view child_name) const {
    for (const XmlElement& child : children) {
      if (child.name == child_name) return child.text;
    }
    return "";
  }
};

/// The root, which has no name if `text` is not XML.
XmlElement parse_xml(std::string_view text);

}  // namespace sinew::s3
