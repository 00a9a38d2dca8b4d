#include "storage/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <exception>
#include <new>

#include "base/error.h"
#include "base/files.h"
#include "base/system.h"
#include "base/text.h"
#include "base/variables.h"

namespace sinew {
namespace {

constexpr int kMostRedirects = 10;
constexpr std::size_t kLargestBody = std::size_t{64} << 20U;
constexpr std::size_t kLargestErrorPage = 4096;
constexpr long kReceiveBufferBytes = 512L << 10U;
constexpr long kSendBufferBytes = 256L << 10U;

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
      : handle_(handle), request_(request), response_{.url = url} {
    curl_easy_reset(handle_);
  }

  HttpResponse run(const HttpMessage& message) {
    message_ = &message;
    describe_message();
    return run();
  }

  HttpResponse run() {
    describe_request();
    describe_network();
    describe_trust();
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
    if (!request_.receive && message_ == nullptr) set(CURLOPT_ACCEPT_ENCODING, "");
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_HEADERFUNCTION, on_header);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, on_body);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_XFERINFOFUNCTION, on_tick);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
  }

  void describe_message() {
    for (const auto& [name, value] : message_->headers) {
      const std::string line = fmt::format("{}: {}", name, value);
      headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
    }
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_PATH_AS_IS, 1L);
    set(CURLOPT_CUSTOMREQUEST, message_->method.c_str());
    if (message_->method == "HEAD") set(CURLOPT_NOBODY, 1L);
    if (message_->method != "PUT" && message_->method != "POST") return;
    set(CURLOPT_UPLOAD, 1L);
    set(CURLOPT_INFILESIZE_LARGE, curl_off_t{message_->size});
    set(CURLOPT_UPLOAD_BUFFERSIZE, kSendBufferBytes);
    set(CURLOPT_READFUNCTION, on_read);
    set(CURLOPT_READDATA, this);
    set(CURLOPT_SEEKFUNCTION, on_seek);
    set(CURLOPT_SEEKDATA, this);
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
  }

  void trust(const std::string& path) {
    std::error_code error;
    const bool is_folder = fs::is_directory(path, error);
    set(is_folder ? CURLOPT_CAPATH : CURLOPT_CAINFO, path.c_str());
    set(is_folder ? CURLOPT_PROXY_CAPATH : CURLOPT_PROXY_CAINFO, path.c_str());
  }

  void describe_trust() {
    if (!request_.verifies_certificate) {
      set(CURLOPT_SSL_VERIFYPEER, 0L);
      set(CURLOPT_SSL_VERIFYHOST, 0L);
    }
    if (!request_.authorities.empty()) {
      authorities_ = request_.authorities;
      trust(authorities_);
      return;
    }
    for (const char* variable : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
      const std::string path = first_variable({variable});
      if (path.empty()) continue;
      authorities_ = fmt::format("{}={}", variable, path);
      trust(path);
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

  static std::size_t on_read(char* data, std::size_t, std::size_t room, void* self) {
    std::size_t size = 0;
    const bool go_on = guarded(self, [&](Exchange& exchange) {
      size = std::min(room, static_cast<std::size_t>(exchange.message_->size - exchange.sent_));
      if (size > 0) exchange.message_->read(exchange.sent_, {data, size});
      exchange.sent_ += static_cast<std::int64_t>(size);
      return true;
    });
    return go_on ? size : CURL_READFUNC_ABORT;
  }

  /// libcurl starts again by itself when a connection that it kept turns out to be closed.
  static int on_seek(void* self, curl_off_t offset, int) {
    static_cast<Exchange*>(self)->sent_ = offset;
    return CURL_SEEKFUNC_OK;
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
  const HttpMessage* message_ = nullptr;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  std::int64_t sent_ = 0;
  HttpResponse response_;
  std::string authorities_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  std::exception_ptr thrown_;
  bool has_enough_of_error_page_ = false;
};

}  // namespace

void* HttpClient::handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) fail("libcurl does not start: {}.", curl_easy_strerror(started));
  if (!handle_) handle_.reset(curl_easy_init(), curl_easy_cleanup);
  if (!handle_) throw std::bad_alloc();
  return handle_.get();
}

HttpResponse HttpClient::send(const HttpRequest& request, const HttpMessage& message) {
  return Exchange(handle(), request, request.url).run(message);
}

HttpResponse HttpClient::get(const HttpRequest& request) {
  // Redirects are followed here, so that one rule decides who sees the token.
  std::string url = request.url;
  for (int redirects = 0;; ++redirects) {
    HttpResponse response = Exchange(handle(), request, url).run();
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
