#include "eval/server_link.h"

#include <algorithm>
#include <thread>

#include "base/api_key.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/secrets.h"
#include "base/text.h"
#include "formats/msgpack.h"

namespace sinew {
namespace {

using EventKind = WebSocket::Event::Kind;

constexpr std::chrono::milliseconds kGlance{100};
constexpr std::size_t kShownErrorBytes = 2000;

/// Empty after `stop_requested`.
std::optional<WebSocket::Event> next_event(WebSocket& socket, const ServerAddress& address) {
  for (const Stopwatch clock; clock.seconds() < address.timeout_s;) {
    if (auto event = socket.receive(kGlance)) return event;
    if (stop_requested()) return {};
  }
  fail("The server at {} has not answered in {} s. If it is only slow, raise --policy.timeout_s.",
       address.shown(), address.timeout_s);
}

/// The end of a text, where a traceback has its cause, without what could steer a terminal.
std::string printable_end(std::string_view text) {
  text = trim(text);
  const bool is_cut = text.size() > kShownErrorBytes;
  std::string shown(is_cut ? text.substr(text.size() - kShownErrorBytes) : text);
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' && c != '\n'; }, ' ');
  return is_cut ? "..." + shown : shown;
}

[[noreturn]] void fail_on(const WebSocket::Event& event, const ServerAddress& address) {
  const std::string said = printable_end(event.content);
  if (event.kind == EventKind::kText) {
    fail("The server at {} answered with an error:\n{}", address.shown(), said);
  }
  if (event.http_status == 401 || event.http_status == 403) {
    fail(
        "The server at {} {} (HTTP {}). Put its key in SINEW_API_KEY, or in --policy.api_key_file.",
        address.shown(), address.api_key.empty() ? "wants an API key" : "refuses the API key",
        event.http_status);
  }
  if (event.http_status != 0) {
    fail("The server at {} refuses a WebSocket with HTTP {}. {}", address.shown(),
         event.http_status,
         event.http_status == 429 || event.http_status == 503
             ? "If it limits its connections, lower --eval.batch_size."
             : "Check the port and the path in --policy.url.");
  }
  fail("The connection to the server at {} failed: {}. Check the URL and the server's log.",
       address.shown(), said);
}

Message message_in(const WebSocket::Event& event, const ServerAddress& address,
                   std::string_view what) {
  if (event.kind != EventKind::kBinary) fail_on(event, address);
  return unpack_message(event.content, fmt::format("The {} of {}", what, address.shown()));
}

}  // namespace

ServerAddress ServerAddress::of(const std::string& url, const fs::path& api_key_file,
                                double timeout_s) {
  if (const std::size_t query = url.find('?'); query != std::string::npos) {
    register_secret(url.substr(query + 1));
  }
  if (!url.starts_with("ws://") && !url.starts_with("wss://")) {
    fail_usage("--policy.url is {}. It must be like ws://HOST:PORT or wss://HOST:PORT.", url);
  }
  return {.url = url, .api_key = read_api_key(api_key_file), .timeout_s = timeout_s};
}

std::string ServerAddress::shown() const {
  std::string bare = url.substr(0, url.find_first_of("?#"));
  const std::size_t host = bare.find("://") + 3;
  const std::size_t login_end = bare.rfind('@', bare.find('/', host));
  if (login_end != std::string::npos) bare.erase(host, login_end + 1 - host);
  return redacted(bare);
}

ServerLink::ServerLink(const ServerAddress& address) : address_(&address) { open(); }

void ServerLink::open() {
  socket_.emplace(address_->url, address_->api_key.empty() ? "" : "Api-Key " + address_->api_key);
}

std::optional<Json> ServerLink::greeting(double wait_s) {
  const Stopwatch clock;
  const std::string where = address_->shown();
  for (int attempt = 1; auto event = next_event(*socket_, *address_); ++attempt) {
    if (event->kind != EventKind::kUnreachable) {
      return message_in(*event, *address_, "greeting").values;
    }
    if (attempt > 1 && clock.seconds() >= wait_s) {
      if (wait_s == 0) fail_on(*event, *address_);
      fail(
          "No server has come up at {} in {} s: {}. Start it, correct --policy.url, or raise "
          "--policy.wait_s.",
          where, wait_s, printable_end(event->content));
    }
    if (attempt == 2) log::info("Waiting up to {} s for the server at {}", wait_s, where);
    std::this_thread::sleep_for(kGlance * std::min(attempt, 10));
    open();
  }
  return {};
}

std::optional<Message> ServerLink::reply() {
  const std::optional<WebSocket::Event> event = next_event(*socket_, *address_);
  if (!event) return {};
  return message_in(*event, *address_, "reply");
}

}  // namespace sinew
