#include "base/secrets.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <mutex>
#include <set>
#include <vector>

#include "base/text.h"

namespace sinew {
namespace {

constexpr std::size_t kShortestSecret = 8;
constexpr std::size_t kShortestIssuedKey = 20;
/// Bounds the search, so that the time stays linear in the text.
constexpr std::size_t kLongestLogin = 1024;

constexpr std::array kSecretVariables{"AWS_ACCESS_KEY_ID",
                                      "AWS_SECRET_ACCESS_KEY",
                                      "AWS_SESSION_TOKEN",
                                      "AWS_SECURITY_TOKEN",
                                      "AWS_SECRET_KEY",
                                      "AWS_CONTAINER_AUTHORIZATION_TOKEN",
                                      "OBS_ACCESS_KEY_ID",
                                      "OBS_SECRET_ACCESS_KEY",
                                      "OBS_SECURITY_TOKEN",
                                      "ACCESS_KEY_ID",
                                      "SECRET_ACCESS_KEY",
                                      "SECURITY_TOKEN",
                                      "S3_ACCESS_KEY_ID",
                                      "S3_SECRET_ACCESS_KEY",
                                      "HUAWEICLOUD_SDK_AK",
                                      "HUAWEICLOUD_SDK_SK",
                                      "HUGGING_FACE_HUB_TOKEN",
                                      "HF_TOKEN",
                                      "HUAWEICLOUD_SDK_SECURITY_TOKEN"};

/// Their values may lack the scheme by which a URL is recognised in a text.
constexpr std::array kAddressVariables{"http_proxy",       "HTTP_PROXY",         "https_proxy",
                                       "HTTPS_PROXY",      "all_proxy",          "ALL_PROXY",
                                       "HF_ENDPOINT",      "S3_ENDPOINT",        "OBS_ENDPOINT",
                                       "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"};

/// How the names of secret flags and parameters of a query end, as in `X-Amz-Signature`.
constexpr std::array<std::string_view, 9> kSecretParameters{
    "signature", "credential", "token",      "accesskeyid", "password",
    "secret",    "api_key",    "access_key", "secret_key"};

constexpr std::array<std::string_view, 3> kSecretHeaders{
    "authorization:", "x-amz-security-token:", "x-obs-security-token:"};

using Spellings = std::set<std::string>;

struct Registered {
  std::mutex mutex;
  Spellings spellings;
};

/// Never destroyed, since threads may log while the process exits.
Registered& registered() {
  static auto* const instance = new Registered;
  return *instance;
}

/// Whether a URL holds `c` as it is.
bool is_unreserved(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '.' || c == '_' ||
         c == '~';
}

void add_spellings(Spellings& all, std::string_view value) {
  value = trim(value);
  if (value.size() < kShortestSecret) return;
  std::string in_url;
  for (const char c : value) {
    in_url += is_unreserved(c) ? std::string(1, c)
                               : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  const std::string in_json = replace_all(replace_all(value, "\\", "\\\\"), "\"", "\\\"");
  all.insert({std::string(value), in_url, in_json});
}

Spellings known_secrets() {
  Spellings all;
  {
    const std::scoped_lock lock(registered().mutex);
    all = registered().spellings;
  }
  for (const char* name : kSecretVariables) {
    if (const char* value = std::getenv(name)) add_spellings(all, value);
  }
  for (const char* name : kAddressVariables) {
    const char* value = std::getenv(name);
    std::string_view login = value != nullptr ? value : "";
    if (login.find('@') == std::string_view::npos) continue;
    login = login.substr(0, login.rfind('@'));
    if (const std::size_t scheme = login.find("://"); scheme != std::string_view::npos) {
      login.remove_prefix(scheme + 3);
    }
    add_spellings(all, login);
    add_spellings(all, login.substr(login.find(':') + 1));
  }
  return all;
}

/// The length of `user:password` in what follows a URL's scheme, or 0.
std::size_t login_length(std::string_view rest) {
  rest = rest.substr(0, kLongestLogin);
  rest = rest.substr(0, rest.find_first_of(" \t\r\n\""));
  const std::string_view authority = rest.substr(0, rest.find('/'));
  if (const std::size_t at = authority.rfind('@'); at != std::string_view::npos) return at;
  // AWS's secret keys hold slashes, and people paste them as they are.
  const std::size_t colon = authority.find(':');
  if (colon == std::string_view::npos || authority.starts_with('[')) return 0;
  const std::string_view port = authority.substr(colon + 1);
  if (!port.empty() && port.find_first_not_of("0123456789") == std::string_view::npos) return 0;
  const std::size_t at = rest.find('@');
  return at == std::string_view::npos ? 0 : at;
}

/// Marks what is to be hidden, so that secrets which overlap leave nothing of each other.
class Redaction {
 public:
  explicit Redaction(std::string_view text)
      : text_(text), lower_(lower_case(text)), is_hidden_(text.size()) {}

  void hide_value(std::string_view value) {
    for (std::size_t at = text_.find(value); at < text_.size(); at = text_.find(value, at + 1)) {
      hide(at, at + value.size());
    }
  }

  void hide_logins() {
    for (std::size_t at = text_.find(":/"); at < text_.size(); at = text_.find(":/", at + 1)) {
      // A URL that has been taken for a path may have lost a slash.
      const bool is_whole = text_.substr(at).starts_with("://");
      const std::size_t start = at + (is_whole ? 3 : 2);
      const std::string_view login = text_.substr(start, login_length(text_.substr(start)));
      if (is_whole || login.find(':') != std::string_view::npos) hide(start, start + login.size());
    }
  }

  void hide_parameters() {
    for (std::size_t at = text_.find('='); at < text_.size(); at = text_.find('=', at + 1)) {
      std::size_t start = at;
      while (start > 0 && is_unreserved(text_[start - 1])) --start;
      const std::string_view name = std::string_view(lower_).substr(start, at - start);
      const auto ends_name = [name](std::string_view end) { return name.ends_with(end); };
      const bool is_in_query = start > 0 && (text_[start - 1] == '?' || text_[start - 1] == '&');
      if ((is_in_query || name.starts_with("--")) &&
          std::ranges::any_of(kSecretParameters, ends_name)) {
        at = hide_until(at + 1, "& \t\r\n\"'\\<),") - 1;
      }
    }
  }

  void hide_header(std::string_view name) {
    for (std::size_t at = lower_.find(name); at < text_.size(); at = lower_.find(name, at)) {
      at = hide_until(text_.find_first_not_of(' ', at + name.size()), "\r\n\"\\");
    }
  }

  [[nodiscard]] std::string result() const {
    std::string shown;
    for (std::size_t at = 0; at < text_.size(); ++at) {
      if (!is_hidden_[at]) {
        shown += text_[at];
      } else if (at == 0 || !is_hidden_[at - 1]) {
        shown += "***";
      }
    }
    return shown;
  }

 private:
  void hide(std::size_t start, std::size_t end) {
    for (std::size_t at = start; at < end; ++at) is_hidden_[at] = true;
  }

  /// Returns where it stopped.
  std::size_t hide_until(std::size_t start, std::string_view stops) {
    const std::size_t end = std::min(text_.find_first_of(stops, start), text_.size());
    hide(start, end);
    return end;
  }

  std::string_view text_;
  std::string lower_;
  std::vector<bool> is_hidden_;
};

std::string redact(std::string_view text, std::size_t shortest) {
  Redaction redaction(text);
  for (const std::string& secret : known_secrets()) {
    if (secret.size() >= shortest) redaction.hide_value(secret);
  }
  redaction.hide_logins();
  redaction.hide_parameters();
  for (const std::string_view header : kSecretHeaders) redaction.hide_header(header);
  return redaction.result();
}

}  // namespace

void register_secret(std::string_view value) {
  const std::scoped_lock lock(registered().mutex);
  add_spellings(registered().spellings, value);
}

std::string redacted(std::string_view text) { return redact(text, kShortestSecret); }

Json redacted_options(Json values) {
  if (values.is_string()) return redact(values.get<std::string>(), kShortestIssuedKey);
  if (values.is_structured()) {
    for (Json& value : values) value = redacted_options(std::move(value));
  }
  return values;
}

}  // namespace sinew
