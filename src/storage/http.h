#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace sinew {

struct HttpResponse {
  /// 0 if no answer came.
  int status = 0;
  /// By lower-case name.
  std::map<std::string, std::string> headers;
  /// Empty where `receive` took it. Only the start of an error page is kept.
  std::string body;
  /// Where the redirects ended.
  std::string url;
  /// Why the exchange broke off, if it did.
  std::string failure;
  /// Whether that will happen again whatever the network does, as with an untrusted certificate.
  bool failure_is_lasting = false;
  /// What a Retry-After header asks for.
  std::int64_t retry_after_s = 0;

  [[nodiscard]] bool ok() const { return failure.empty() && status / 100 == 2; }
  [[nodiscard]] std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

struct HttpRequest {
  std::string url;
  /// A bearer token, sent only to URLs whose `url_origin` is `token_origin`.
  std::string token;
  std::string token_origin;
  /// Asks for the bytes from here on. A server may ignore that and answer 200.
  std::int64_t first_byte = 0;
  /// How long connecting, or a silence, may last.
  std::int64_t timeout_s = 10;
  /// Takes a successful response's body piece by piece. Returning false breaks the exchange off.
  std::function<bool(const HttpResponse&, std::string_view)> receive;
  /// Called at least once a second. It and `receive` may throw.
  std::function<void()> poll;
  /// A file or folder of the authorities to trust, in place of those that the variables name.
  std::string authorities;
  bool verifies_certificate = true;
};

/// What `send` adds to a request.
struct HttpMessage {
  std::string method;
  std::map<std::string, std::string> headers;
  /// The body's length. Only PUT and POST have one.
  std::int64_t size = 0;
  /// Fills the span with the body from that offset on. It may throw.
  std::function<void(std::int64_t, std::span<char>)> read;
};

/// HTTP and HTTPS, keeping connections open. Honours the usual
/// proxy variables, and SSL_CERT_FILE, REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE and SSL_CERT_DIR.
/// One thread at a time may use it.
class HttpClient {
 public:
  /// Follows redirects.
  HttpResponse get(const HttpRequest& request);
  /// One exchange, with the URL's path exactly as it is written and nothing compressed.
  HttpResponse send(const HttpRequest& request, const HttpMessage& message);

 private:
  void* handle();

  std::shared_ptr<void> handle_;
};

/// `scheme://host[:port]` in lower case, without credentials. Empty unless `url` is HTTP or HTTPS.
std::string url_origin(const std::string& url);

/// `reference`, which may be relative, as seen from the page at `base`. Empty if it is malformed.
std::string resolve_url(const std::string& base, const std::string& reference);

}  // namespace sinew
