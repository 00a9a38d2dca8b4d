#include "storage/websocket.h"

#include <curl/curl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/system.h"
#include "base/variables.h"

namespace sinew {
namespace {

constexpr std::size_t kLargestMessage = std::size_t{64} << 20U;
constexpr std::size_t kReceivedPieceBytes = 65536;
constexpr long kSwitchingProtocols = 101;
/// The code 1000, with which a close frame says that all is well.
constexpr std::string_view kNormalClosure = "\x03\xe8";

/// A proxy in front of a server that is starting answers 502 to 504, and a forwarded port hangs up.
bool may_pass(CURLcode code, long status) {
  return code == CURLE_COULDNT_CONNECT || code == CURLE_OPERATION_TIMEDOUT ||
         code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR || code == CURLE_SEND_ERROR ||
         (status >= 502 && status <= 504);
}

std::string describe_closure(std::string_view payload) {
  if (payload.size() < 2) return "it closed the connection";
  const unsigned code =
      (static_cast<unsigned char>(payload[0]) * 256U) + static_cast<unsigned char>(payload[1]);
  return fmt::format("it closed the connection with the code {}{}", code,
                     payload.size() > 2 ? fmt::format(" ({})", payload.substr(2)) : "");
}

}  // namespace

class WebSocket::Connection {
 public:
  Connection(const std::string& url, const std::string& authorization) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    if (started != CURLE_OK) fail("libcurl does not start: {}.", curl_easy_strerror(started));
    handle_.reset(curl_easy_init());
    if (!handle_ || !wake_) {
      fail("No more connections can be opened: {}. Use fewer.", std::strerror(errno));
    }
    describe(url, authorization);
    thread_ = std::jthread([this] { run(); });
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    is_closing_ = true;
    eventfd_write(wake_.get(), 1);
  }

  void send(unsigned kind, std::string bytes) {
    const std::scoped_lock lock(mutex_);
    queued_.push_back({.kind = kind, .bytes = std::move(bytes)});
    eventfd_write(wake_.get(), 1);
  }

  std::optional<Event> receive(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, patience, [this] { return !events_.empty(); })) return {};
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

 private:
  struct Frame {
    unsigned kind = 0;
    std::string bytes;
    std::size_t sent = 0;
  };

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  void describe(const std::string& url, const std::string& authorization) {
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "ws,wss");
    set(CURLOPT_USERAGENT, fmt::format("sinew/{}", version()).c_str());
    if (!authorization.empty()) {
      headers_.reset(curl_slist_append(nullptr, ("Authorization: " + authorization).c_str()));
      set(CURLOPT_HTTPHEADER, headers_.get());
    }
    set(CURLOPT_CONNECT_ONLY, 2L);
    // libcurl keeps its own pong back until the next message, which may be too late.
    set(CURLOPT_WS_OPTIONS, CURLWS_NOAUTOPONG);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_ERRORBUFFER, error_text_.data());
    set(CURLOPT_XFERINFOFUNCTION, on_tick);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_HTTPPROXYTUNNEL, 1L);
    const std::string direct = first_variable({"no_proxy", "NO_PROXY"});
    if (direct != "*") set(CURLOPT_NOPROXY, ("localhost,127.0.0.1,::1," + direct).c_str());
    const std::string file =
        first_variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
    if (!file.empty()) set(CURLOPT_CAINFO, file.c_str());
    const std::string folder = first_variable({"SSL_CERT_DIR"});
    if (!folder.empty()) set(CURLOPT_CAPATH, folder.c_str());
  }

  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return static_cast<Connection*>(self)->is_closing_ ? 1 : 0;
  }

  void report(Event event) {
    const std::scoped_lock lock(mutex_);
    events_.push_back(std::move(event));
    arrived_.notify_one();
  }

  void run() {
    try {
      if (connect()) converse();
    } catch (const std::exception& error) {
      report({.kind = Event::Kind::kEnded, .content = error.what()});
    }
  }

  bool connect() {
    CURLcode code = curl_easy_perform(handle_.get());
    long status = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &status);
    if (code == CURLE_OK && status == kSwitchingProtocols) return true;
    // libcurl takes a server that hangs up without a word for a success.
    if (code == CURLE_OK) code = status == 0 ? CURLE_GOT_NOTHING : CURLE_HTTP_RETURNED_ERROR;
    report({.kind = may_pass(code, status) ? Event::Kind::kUnreachable : Event::Kind::kEnded,
            .content = error_text_.front() != '\0' ? error_text_.data() : curl_easy_strerror(code),
            .http_status = static_cast<int>(status)});
    return false;
  }

  void converse() {
    curl_socket_t socket = CURL_SOCKET_BAD;
    curl_easy_getinfo(handle_.get(), CURLINFO_ACTIVESOCKET, &socket);
    while (!is_closing_) {
      read_what_has_come();
      write_what_fits();
      const auto wanted = static_cast<short>(sending_ ? POLLIN | POLLOUT : POLLIN);
      std::array watched{pollfd{.fd = socket, .events = wanted},
                         pollfd{.fd = wake_.get(), .events = POLLIN}};
      poll(watched.data(), watched.size(), -1);
      eventfd_t wakings = 0;
      eventfd_read(wake_.get(), &wakings);
    }
    if (sending_) return;
    std::size_t sent = 0;
    curl_ws_send(handle_.get(), kNormalClosure.data(), kNormalClosure.size(), &sent, 0,
                 CURLWS_CLOSE);
  }

  void read_what_has_come() {
    while (!is_closing_) {
      std::size_t size = 0;
      const curl_ws_frame* frame = nullptr;
      const CURLcode code =
          curl_ws_recv(handle_.get(), piece_.data(), piece_.size(), &size, &frame);
      if (code == CURLE_AGAIN) return;
      if (code == CURLE_GOT_NOTHING) fail("it hung up");
      if (code != CURLE_OK) fail("{}", curl_easy_strerror(code));
      take(*frame, {piece_.data(), size});
    }
  }

  /// Control frames may come between the fragments of a message.
  void take(const curl_ws_frame& frame, std::string_view piece) {
    const auto is = [&frame](int kinds) { return (frame.flags & kinds) != 0; };
    std::string& whole = is(CURLWS_PING | CURLWS_PONG | CURLWS_CLOSE) ? control_ : message_;
    if (whole.size() + piece.size() + static_cast<std::size_t>(frame.bytesleft) > kLargestMessage) {
      fail("it sent a message of more than 64 MiB");
    }
    whole += piece;
    if (frame.bytesleft > 0 || is(CURLWS_CONT)) return;
    std::string content = std::exchange(whole, {});
    if (is(CURLWS_CLOSE)) fail("{}", describe_closure(content));
    if (is(CURLWS_PING)) {
      send(CURLWS_PONG, std::move(content));
    } else if (!is(CURLWS_PONG)) {
      report({.kind = is(CURLWS_TEXT) ? Event::Kind::kText : Event::Kind::kBinary,
              .content = std::move(content)});
    }
  }

  bool has_frame_to_send() {
    const std::scoped_lock lock(mutex_);
    if (!sending_ && !queued_.empty()) {
      sending_ = std::move(queued_.front());
      queued_.pop_front();
    }
    return sending_.has_value();
  }

  void write_what_fits() {
    while (has_frame_to_send()) {
      const std::string_view rest = std::string_view(sending_->bytes).substr(sending_->sent);
      std::size_t sent = 0;
      const CURLcode code =
          curl_ws_send(handle_.get(), rest.data(), rest.size(), &sent, 0, sending_->kind);
      sending_->sent += sent;
      if (code == CURLE_AGAIN) return;
      if (code != CURLE_OK) {
        read_what_has_come();  // It may have said why it stopped listening.
        fail("{}", curl_easy_strerror(code));
      }
      if (sent == rest.size()) sending_.reset();
    }
  }

  /// The thread's own.
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_{nullptr, curl_easy_cleanup};
  std::vector<char> piece_ = std::vector<char>(kReceivedPieceBytes);
  std::string message_;
  std::string control_;
  std::optional<Frame> sending_;

  Descriptor wake_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::atomic<bool> is_closing_ = false;
  /// Guards the two queues.
  std::mutex mutex_;
  std::deque<Frame> queued_;
  std::deque<Event> events_;
  std::condition_variable arrived_;
  /// Last, so that it is joined before anything that it uses is gone.
  std::jthread thread_;
};

WebSocket::WebSocket(const std::string& url, const std::string& authorization)
    : connection_(std::make_shared<Connection>(url, authorization)) {}

void WebSocket::send(std::string bytes) { connection_->send(CURLWS_BINARY, std::move(bytes)); }

std::optional<WebSocket::Event> WebSocket::receive(std::chrono::milliseconds patience) {
  return connection_->receive(patience);
}

}  // namespace sinew
