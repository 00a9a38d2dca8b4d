#include "storage/http.h"

#include <curl/curl.h>

#include <array>
#include <exception>
#include <new>

#include "base/error.h"
#include "base/files.h"
#include "base/system.h"
#include "base/text.h"
#include "storage/environment.h"

namespace sinew {
namespace {

constexpr int kMostRedirects = 10;
constexpr std::size_t kLargestBody = std::size_t{64} << 20U;
constexpr std::size_t kLargestErrorPage = 4096;
constexpr long kReceiveBufferBytes = 512L << 10U;

using ParsedUrl = std::unique_ptr<CURLU, decltype(&curl_url_cleanup)>;

std::string url_part(const ParsedUrl& url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  if (curl_url_get(url.get(), part, &text, flags) != CURLUE_OK) return "";
  const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
  return text;
}

/// One request and its response, without following a redirect.
class Exchange {
 public:
  Exchange(CURL* handle, const HttpRequest& request, const std::string& url)
      : handle_(handle), request_(request), response_{.url = url} {}

  HttpResponse run() {
    curl_easy_reset(handle_);
    describe_request();
    describe_network();
    const CURLcode code = curl_easy_perform(handle_);
    if (thrown_) std::rethrow_exception(thrown_);
    read_status();
    curl_off_t retry_after_s = 0;
    curl_easy_getinfo(handle_, CURLINFO_RETRY_AFTER, &retry_after_s);
    response_.retry_after_s = retry_after_s;
    if (code != CURLE_OK && !has_enough_of_error_page_) note_failure(code);
    return std::move(response_);
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_, option, value);
  }

  void describe_request() {
    set(CURLOPT_URL, response_.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, fmt::format("sinew/{}", version()).c_str());
    if (!request_.token.empty() && url_origin(response_.url) == request_.token_origin) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request_.token.c_str());
    }
    if (request_.first_byte > 0)
      set(CURLOPT_RANGE, fmt::format("{}-", request_.first_byte).c_str());
    // Ranges count stored bytes, so files are not compressed on the way.
    if (!request_.receive) set(CURLOPT_ACCEPT_ENCODING, "");
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_HEADERFUNCTION, on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, on_body);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_XFERINFOFUNCTION, on_tick);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
  }

  void describe_network() {
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(request_.timeout_s));
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request_.timeout_s));
    // libcurl reads every other proxy variable itself. Python reads this one too.
    const std::string proxy = first_variable({"http_proxy", "HTTP_PROXY"});
    if (!proxy.empty() && response_.url.starts_with("http:")) set(CURLOPT_PROXY, proxy.c_str());

    for (const char* variable : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
      const std::string path = first_variable({variable});
      if (path.empty()) continue;
      authorities_ = fmt::format("{}={}", variable, path);
      std::error_code error;
      const bool is_folder = fs::is_directory(path, error);
      set(is_folder ? CURLOPT_CAPATH : CURLOPT_CAINFO, path.c_str());
      set(is_folder ? CURLOPT_PROXY_CAPATH : CURLOPT_PROXY_CAINFO, path.c_str());
      return;
    }
    if (const std::string folder = first_variable({"SSL_CERT_DIR"}); !folder.empty()) {
      set(CURLOPT_CAPATH, folder.c_str());
      set(CURLOPT_PROXY_CAPATH, folder.c_str());
    }
  }

  void read_status() {
    long status = 0;
    curl_easy_getinfo(handle_, CURLINFO_RESPONSE_CODE, &status);
    response_.status = static_cast<int>(status);
  }

  void note_failure(CURLcode code) {
    if (!response_.failure.empty()) return;
    response_.failure = error_text_.front() != '\0' ? error_text_.data() : curl_easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
      response_.failure += fmt::format(
          ". The authorities trusted are {}; name a PEM file that holds yours with SSL_CERT_FILE",
          authorities_.empty() ? "libcurl's own" : "those of " + authorities_);
      response_.failure_is_lasting = true;
    }
  }

  bool take(std::string_view bytes) {
    read_status();
    if (response_.status / 100 != 2) {
      response_.body += bytes.substr(0, kLargestErrorPage - response_.body.size());
      has_enough_of_error_page_ = response_.body.size() == kLargestErrorPage;
      return !has_enough_of_error_page_;
    }
    if (request_.receive) return request_.receive(response_, bytes);
    response_.body += bytes;
    if (response_.body.size() <= kLargestBody) return true;
    response_.failure = "the answer is larger than 64 MiB";
    response_.failure_is_lasting = true;
    return false;
  }

  /// An exception must not pass through libcurl, so it waits for `run`.
  template <class Step>
  static bool guarded(void* self, Step step) {
    auto& exchange = *static_cast<Exchange*>(self);
    try {
      return step(exchange);
    } catch (...) {
      exchange.thrown_ = std::current_exception();
      return false;
    }
  }

  static std::size_t on_header(const char* data, std::size_t, std::size_t size, void* self) {
    const std::string_view line(data, size);
    const bool go_on = guarded(self, [&](Exchange& exchange) {
      if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
        std::string& value = exchange.response_.headers[lower_case(line.substr(0, colon))];
        value += fmt::format("{}{}", value.empty() ? "" : ", ", trim(line.substr(colon + 1)));
      }
      return true;
    });
    return go_on ? size : CURL_WRITEFUNC_ERROR;
  }

  static std::size_t on_body(const char* data, std::size_t, std::size_t size, void* self) {
    const bool go_on =
        guarded(self, [&](Exchange& exchange) { return exchange.take({data, size}); });
    return go_on ? size : CURL_WRITEFUNC_ERROR;
  }

  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const bool go_on = guarded(self, [](const Exchange& exchange) {
      if (exchange.request_.poll) exchange.request_.poll();
      return true;
    });
    return go_on ? 0 : 1;
  }

  CURL* handle_;
  const HttpRequest& request_;
  HttpResponse response_;
  std::string authorities_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  std::exception_ptr thrown_;
  bool has_enough_of_error_page_ = false;
};

}  // namespace

HttpResponse HttpClient::get(const HttpRequest& request) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) fail("libcurl does not start: {}.", curl_easy_strerror(started));
  if (!handle_) handle_.reset(curl_easy_init(), curl_easy_cleanup);
  if (!handle_) throw std::bad_alloc();

  // Redirects are followed here, so that one rule decides who sees the token.
  std::string url = request.url;
  for (int redirects = 0;; ++redirects) {
    HttpResponse response = Exchange(handle_.get(), request, url).run();
    const std::string location = response.header("location");
    if (response.status / 100 != 3 || location.empty()) return response;
    url = resolve_url(url, location);
    if (redirects < kMostRedirects && !url_origin(url).empty()) continue;
    response.failure = redirects < kMostRedirects ? "it redirects to something other than HTTP"
                                                  : "its redirects do not end";
    response.failure_is_lasting = true;
    return response;
  }
}

std::string url_origin(const std::string& url) {
  const ParsedUrl parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const std::string scheme = url_part(parsed, CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  const std::string port = url_part(parsed, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  return fmt::format("{}://{}{}{}", scheme, lower_case(url_part(parsed, CURLUPART_HOST)),
                     port.empty() ? "" : ":", port);
}

std::string resolve_url(const std::string& base, const std::string& reference) {
  const ParsedUrl parsed(curl_url(), curl_url_cleanup);
  for (const std::string* url : {&base, &reference}) {
    if (curl_url_set(parsed.get(), CURLUPART_URL, url->c_str(), 0) != CURLUE_OK) return "";
  }
  return url_part(parsed, CURLUPART_URL);
}

}  // namespace sinew
